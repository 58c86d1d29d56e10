"""How FastAPI answers a `Request`: `bridge` calls it, and `downstream` is for its routes."""
