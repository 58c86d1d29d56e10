"""Reserved for the agent harness. It exports nothing yet."""
