"""A relayed request, from its route to its record. It knows a `Downstream`, and no socket.

    exchange ─▶ intake ─▶ driver ─▶ attempt ─▶ writer ─▶ client
                                                 ▲ ▼
                                               delivery

This is the hot path: one task for each reply.
"""
