"""How the harness calls a model: the seam (`base`), `codecs/` for the dialects, and HTTP."""
