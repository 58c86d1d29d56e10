"""WebSocket frames, on the sans-I/O core of `websockets`.

Its connections answer pings and closes themselves, and inflate or unmask a whole message in one
step. A relay may do neither. So the library reads and writes each header, and we move the payloads.
"""
