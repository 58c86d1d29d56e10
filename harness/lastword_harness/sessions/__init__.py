"""A session is plain JSON data, which only the pure `reduce` changes, one event at a time."""
