"""Tools: what one is (`base`), the ways to make one, and how a call is run."""
