"""Cuts a body into frames, one for each event, without regard to how it was cut into chunks."""
