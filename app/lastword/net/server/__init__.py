"""Our own HTTP/1.1 server, which uvicorn runs. It gives each request to one handler.

    socket ─▶ tls ─▶ protocol ─▶ a `ClientRequest` and its `Cycle`, a `Downstream` ─▶ handler

ASGI's `send` needs a task, and waking one for every token is a tenth of the relay's cost. Here a
token goes out from the callback in which it came.
"""
