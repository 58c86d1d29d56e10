"""The Prometheus metrics, of one worker or of several."""
