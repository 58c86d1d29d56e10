"""How the harness calls a model: the seam (`base`), a codec for each dialect, and HTTP."""
