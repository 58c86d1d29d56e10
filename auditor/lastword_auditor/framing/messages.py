"""The messages of one response on a WebSocket, as a body: each is followed by a separator.

It is a control character, which no JSON can hold. A message may well hold a line break.
"""

from collections.abc import Sequence

import msgspec

from lastword_auditor.framing.base import Decoder, Framing, OwnEvent
from lastword_auditor.framing.json_lines import LineDecoder

SEPARATOR = b"\x1e"


class Messages(Framing):
    name = "WebSocket"
    media_type = b"application/x-websocket-messages"
    max_event_bytes = 20 << 20  # a few kB can inflate to this, and it is decoded in one step

    def can_begin_with(self, byte: bytes) -> bool:
        return True

    def decoder(self, max_event_bytes: int, offset: int) -> Decoder:
        return LineDecoder(max_event_bytes, offset, SEPARATOR)

    def wrap(self, events: Sequence[OwnEvent], after: bytes, mid_event: bool) -> bytes:
        return b"".join([self.following(name, msgspec.json.encode(data)) for name, data in events])

    def following(self, name: bytes, data: bytes) -> bytes:
        return data + SEPARATOR
