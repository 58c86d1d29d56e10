"""The client's side of one request: its body, our reply's head, and how long it may take."""

from collections.abc import AsyncIterator, Callable

import msgspec

from lastword.net.downstream import Downstream
from lastword.net.errors import HttpError, format_error
from lastword.net.headers import STREAM_ID, Headers, date_header, without
from lastword.net.timers import TimeoutQueue
from lastword_auditor.wire import Dialect

_NO_BODY = (204, 304)


class Client:
    """Iterating it gives the request's body, as it arrives."""

    def __init__(self, stream_id: str, downstream: Downstream, on_gone: Callable[[], None]) -> None:
        self.stream_id = stream_id
        self.downstream = downstream
        self.status: int | None = None  # once the reply has started
        self.notes: Headers = []  # our own headers, for whichever reply it gets
        self.has_stalled = False
        self._on_gone = on_gone

    async def __aiter__(self) -> AsyncIterator[bytes]:
        while (piece := await self.downstream.read()) is not None:
            if piece:
                yield piece
        self.watch()

    async def read(self, timeouts: TimeoutQueue) -> bytes | None:
        """A piece of the body. The time that its reader takes is not held against the client."""
        timeouts.begin(self._give_up)
        try:
            piece = await self.downstream.read()
        finally:
            timeouts.end(self._give_up)
        if piece is None:
            self.watch()
        return piece

    def watch(self) -> None:
        """From now on, notice at once if the client leaves. A write alone would be too late."""
        self.downstream.watch(self._on_gone)

    def start(self, status: int, headers: Headers) -> None:
        self.watch()
        if status in _NO_BODY:
            headers = without(headers, b"content-length")
        if self.notes:
            headers = without(headers, *dict(self.notes))
        self.status = status
        self.downstream.start(status, [*headers, *self.notes, (STREAM_ID, self.stream_id.encode())])

    async def drain(self, timeouts: TimeoutQueue) -> None:
        """For a write that no attempt's deadline watches."""
        timeouts.begin(self._give_up)
        try:
            await self.downstream.drain()
        finally:
            timeouts.end(self._give_up)

    async def send_error(self, error: HttpError, dialect: Dialect) -> None:
        message = format_error(error, self.stream_id)
        body = msgspec.json.encode(dialect.error_body(error.status, error.code, message))
        headers = [
            (b"content-type", b"application/json"),
            (b"content-length", b"%d" % len(body)),
            (b"x-content-type-options", b"nosniff"),
            date_header(),
        ]
        if error.status == 503:
            headers.append((b"connection", b"close"))  # so that a retry finds another instance
        self.start(error.status, headers)
        self.downstream.write(body)
        self.downstream.end()
        await self.downstream.drain()

    def close(self) -> None:
        del self._on_gone  # it refers back to us, and would leave the request to the collector

    def _give_up(self) -> None:
        self.has_stalled = True
        self._on_gone()
