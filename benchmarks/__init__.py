"""What Lastword costs, beside its peers. See docs/performance.md. Linux only."""
