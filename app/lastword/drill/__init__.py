"""A stand-in provider for every dialect, which breaks on request. See docs/drill.md.

request ─▶ dialect (reads it) ─▶ order (which fault, where) ─▶ script (bytes) ─▶ server

Only `server` and `sockets`, its part for WebSockets, touch a connection or a clock.
"""
