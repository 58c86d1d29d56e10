"""Relayed WebSockets. A handshake is an exchange, whose attempt lasts as long as the socket.

handshake ─┬─▶ tunnel: bytes, both ways
           └─▶ responses_socket: each `response.create` is an exchange too

client_messages ─▶ response ─▶ attempt ─▶ lane_carrier ─▶ link ─▶ upstream
client ◀─ lane_carrier ◀─ delivery ◀─ attempt ◀─ lane_reply ◀─ lanes ◀─ upstream_socket
"""
