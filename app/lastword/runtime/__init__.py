"""What requests share: the process's `Service`, and the `Config` that a reload replaces."""
