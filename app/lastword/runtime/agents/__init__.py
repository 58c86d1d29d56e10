"""The agents that the settings declare. `chat/` runs them."""
