"""Lastword's own HTTP routes, under FastAPI. Relayed requests never come here."""
