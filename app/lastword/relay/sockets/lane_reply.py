"""One attempt's events, as the reply that an attempt expects of a transport."""

import asyncio
from collections.abc import AsyncIterator, Callable

from websockets.frames import Opcode

from lastword.net.headers import Headers, for_own_reply
from lastword.net.transport.base import ReadError
from lastword.net.websocket.reading import Fragment
from lastword.upstream.call import ReceiverStopped
from lastword_auditor.wire import ON_SOCKET, SEPARATOR, Ending

LONG_BYTES = 1 << 20  # a longer message is audited in pieces, as it would come over HTTP
_ABOUT_RETRIES = (b"retry-after", b"retry-after-ms", b"x-should-retry")
_HEAD = (b"content-type", ON_SOCKET.framing.media_type)


class LaneReply:
    """An `IncomingReply`. It has no buffer: the socket is read only while it `is_listening`."""

    def __init__(
        self, on_listening: Callable[[], None], on_closed: Callable[["LaneReply"], None]
    ) -> None:
        self.status = 0
        self.headers: Headers = []
        self.is_listening = True
        self.has_ended = False
        self.is_whole = False  # it ended in a last event
        self.opcode = Opcode.TEXT
        self._pieces: list[bytes] = []  # until the next `flush`
        self._long: memoryview | None = None  # what is left of one
        self._on_listening = on_listening
        self._on_closed = on_closed
        self._take: Callable[[bytes], bool] | None = None
        self._error: Exception | None = None
        self._news = asyncio.Event()

    # The socket's side.

    def begin(self, status: int, headers: Headers) -> None:
        told = [pair for pair in headers if pair[0] in _ABOUT_RETRIES]
        self.status, self.headers = status, [_HEAD, *for_own_reply(headers), *told]

    def add(self, message: Fragment) -> None:
        # With either character it is no JSON, which is all that its audit and its client will find.
        data, self.opcode = message.data.replace(SEPARATOR, b"\x1d"), message.opcode
        if len(data) <= LONG_BYTES:
            self._pieces += data, SEPARATOR
        else:  # it comes alone
            self._long = memoryview(data)
            self.wake()

    def add_last(self, message: Fragment) -> None:
        self.add(message)
        self.has_ended, self.is_whole, self.is_listening = True, True, False

    def flush(self) -> None:
        if not self._pieces:
            return
        try:
            if (take := self._take) is not None:
                chunk, self._pieces = b"".join(self._pieces), []
                if take(chunk) and not self.has_ended:
                    return
        except Exception as error:  # it is for the attempt's task
            self._error = error
        self.wake()

    def end(self, error: Exception | None) -> None:
        if not self.has_ended:
            self.has_ended, self._error = True, self._error or error
            self.wake()

    def wake(self) -> None:
        self.is_listening, self._take = False, None
        self._news.set()

    # The attempt's side.

    async def wait_for_head(self) -> None:
        await self._news.wait()
        if self._error and not self.status:
            self._raise()

    def push_arrived(self, take: Callable[[bytes], bool]) -> bool:
        chunk, self._pieces = b"".join(self._pieces), []
        if chunk:
            take(chunk)
        return not self.has_ended or bool(self._error or self._long)

    async def push(self, take: Callable[[bytes], bool]) -> bool:
        if (rest := self._long) is not None:
            self._long = rest[LONG_BYTES:] or None
            take(b"".join((rest[:LONG_BYTES], b"" if self._long else SEPARATOR)))
            await asyncio.sleep(0)
            return True
        if not (self.has_ended or self._error):
            self._news.clear()
            self.is_listening, self._take = True, take
            self._on_listening()
            try:
                await self._news.wait()
            finally:
                self.wake()
        if self._error:
            self._raise()
        return not self.has_ended or self._long is not None

    def __aiter__(self) -> AsyncIterator[bytes]:
        raise TypeError("only a body with a content-encoding is pulled, and this has none")

    async def aclose(self) -> None:
        self._long = None
        self.wake()
        self._on_closed(self)

    def _raise(self) -> None:
        try:
            raise self._error or AssertionError
        finally:
            self._error = None  # its traceback refers back to us


def error_for(ending: Ending) -> Exception | None:
    """What makes an attempt end so."""
    if ending is Ending.CONNECTION_RESET:
        return ReadError("the socket to the upstream broke")
    return None if ending is Ending.END_OF_BODY else ReceiverStopped(ending)
