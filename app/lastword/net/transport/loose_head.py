"""Reads a reply's head that our parser has refused, as httpx would: with httpx's own parser."""

from collections.abc import Callable

import h11
import httptools

from lastword.net.headers import Headers


class LooseHead:
    """It stands in for the fast parser, and then gives the status, the headers and what follows."""

    def __init__(self, max_bytes: int, on_head: Callable[[int, Headers, bytes], None]) -> None:
        self._on_head = on_head
        self._parser = h11.Connection(h11.CLIENT, max_bytes)
        self._parser.send(h11.Request(method="GET", target="/", headers=[("host", "")]))

    def feed_data(self, data: bytes) -> None:
        if not data:  # h11 would take it for the end
            return
        self._parser.receive_data(data)
        try:
            while isinstance(event := self._parser.next_event(), h11.InformationalResponse):
                pass
        except h11.RemoteProtocolError:
            raise httptools.HttpParserError("a malformed head") from None  # h11's words quote it
        if isinstance(event, h11.Response):
            self._on_head(event.status_code, list(event.headers), self._parser.trailing_data[0])
