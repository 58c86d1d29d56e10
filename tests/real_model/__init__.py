"""A check against a running llama.cpp server. See docs/real-model.md."""
