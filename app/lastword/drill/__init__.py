"""A stand-in provider for every dialect, which breaks on request. See docs/drill.md.

request ─▶ dialect (reads it) ─▶ order (which fault, where) ─▶ script (bytes) ─▶ server

Only the server touches a socket or a clock.
"""
