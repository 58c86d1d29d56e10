"""Requests' bodies that are read whole: within limits, in turns, and under one total."""
