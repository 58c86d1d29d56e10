"""Traffic from a drill through a real proxy, to show Lastword at work without a key."""
