"""Real SDKs against the drill's faults. `python -m tests.matrix` rewrites docs/sdk-matrix.md."""
