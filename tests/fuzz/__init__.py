"""Fuzz targets: each has `check(data)`, a plain function of bytes, and `seeds()`."""
