"""The relay. A request's life has four phases: route, attempt, deliver, record.

    client ─▶ route ─▶ attempt ─▶ bytes ─┬─▶ delivery ─▶ client
                          ▲              └─▶ audit ─▶ report ─▶ record ─▶ sinks
                          └─────────── retry ◀──────────┘

This is the hot path, so it is plain ASGI: one task and one loop for each reply, one more task that
waits for the client to leave, and one timer.
"""
