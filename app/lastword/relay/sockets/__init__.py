"""Relayed WebSockets. A handshake is an exchange, whose attempt lasts as long as the socket.

    handshake ─┬─▶ tunnel                                                  bytes, both ways
               └─▶ conversation ─▶ response ─▶ upstream_socket ─▶ lanes ─▶ lane_reply
                                      ▲                                        │
                                      └──── delivery ◀─ audit ◀─ attempt ◀─────┘

Each response is an exchange too. To it, its lane is both the transport and the client.
"""
