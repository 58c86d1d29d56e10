"""The same client in the same trouble, directly and through Lastword. See docs/twin-test.md."""
