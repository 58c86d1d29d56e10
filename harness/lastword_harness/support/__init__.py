"""Plumbing that knows nothing of a conversation: users' functions, large data and secrets."""
