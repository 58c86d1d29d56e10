"""Reading one reply: its head, then its body as a stream.

The parser runs as bytes arrive, ahead of the reader. So the connection is given back as soon as
the reply is whole, and a break is only raised once the reader has had all that came before it.
"""

import asyncio
import re
from collections.abc import Callable
from types import SimpleNamespace
from typing import Self, cast

import httptools

from lastword.net.duplex import SWITCHING
from lastword.net.headers import FRAMING, Headers, encode_fields, find, without
from lastword.net.transport.base import ProtocolError, ReadError, TransportError
from lastword.net.transport.connection import UpstreamConnection
from lastword.net.transport.loose_head import LooseHead

MAX_HEAD_BYTES = 128 * 1024  # also for all 1xx heads together, and for trailers
MAX_BUFFERED_BYTES = 256 * 1024
# A larger read goes through the reader's task, so that a flood takes turns with other streams.
MAX_PUSHED_BYTES = 16 * 1024
MAX_TURN_BYTES = 32 * 1024  # of tiny events, as much as is audited in a few milliseconds
_TAB_AFTER_CHUNKED = re.compile(rb"(?i)\ntransfer-encoding:[ \t]*+chunked *+\t")


class ResponseReader:
    """An `IncomingReply`, once `wait_for_head` has returned."""

    _is_loose = False
    may_switch = False

    def __init__(
        self,
        connection: UpstreamConnection,
        method: str,
        release: Callable[[UpstreamConnection], None],
    ) -> None:
        self.status = 0  # until the final head is whole
        self.headers: list[tuple[bytes, bytes]] = []
        self.request_is_sent = False
        self.opens_tunnel = False  # only for our own CONNECT, never for one that we relay
        self.stop_upload: Callable[[], None] | None = None

        self._connection: UpstreamConnection | None = connection  # until the reply ends
        self._release = release
        self._method = method
        self._loop = asyncio.get_running_loop()
        self._head_waiter: asyncio.Future[None] | None = None
        self._reader: asyncio.Future[bytes] | None = None
        self._take: Callable[[bytes], bool] | None = None  # while `push` runs
        self._pieces: list[bytes] = []
        self._buffered = 0
        self._paused = False
        self._is_behind = False  # the reader's last turn did not take all that had come
        self._overhead = 0  # bytes since the last that were body
        self._ends_at_close = False
        self._complete = False
        self._reusable = False
        self._error: TransportError | None = None

        self._heard: list[bytes] = []  # until the head is whole, in case it must be read again
        self._parser: httptools.HttpResponseParser | LooseHead = self._new_parser()
        connection.receiver = self

    @property
    def has_begun(self) -> bool:
        return bool(self.status or self._heard)

    # The reader's side.

    async def wait_for_head(self) -> None:
        while not self.status:
            if self._error is not None:
                raise self._error
            self._head_waiter = self._loop.create_future()
            await self._head_waiter

    def __aiter__(self) -> Self:
        return self

    def __anext__(self) -> asyncio.Future[bytes]:
        """A bare future: a coroutine round it would be made and resumed for every token."""
        self._reader = reader = self._loop.create_future()
        if self._is_behind:
            self._loop.call_soon(self._serve_reader)
        elif self._pieces or self._connection is None:
            self._serve_reader()
        return reader

    def push_arrived(self, take: Callable[[bytes], bool]) -> bool:
        if 0 < self._buffered < MAX_PUSHED_BYTES:
            chunk, self._pieces, self._buffered = b"".join(self._pieces), [], 0
            take(chunk)
        return not self._complete or bool(self._pieces)

    async def push(self, take: Callable[[bytes], bool]) -> bool:
        """While it waits, `take` is called from the socket's callback."""
        self._take = take
        try:
            async for chunk in self:
                if not (chunk and take(chunk)):  # an empty one: `take` said no in the callback
                    return not self._complete or bool(self._pieces)
            return False
        finally:
            self._take = None

    def write(self, data: bytes) -> bool:
        """After a 101, as is `drain`."""
        if (connection := self._connection) is not None:
            connection.write(data)
        return connection is None or not connection.is_behind

    async def drain(self) -> None:
        if self._connection is not None and self._connection.is_behind:
            await self._connection.drain()

    async def aclose(self) -> None:
        self.abort()

    def abort(self) -> None:
        if self._connection is not None:
            self._end(ReadError("the reply was closed before its end"))

    # The connection's side.

    def feed(self, data: bytes) -> None:
        if not self.status:
            self._heard.append(data)
        room = MAX_HEAD_BYTES - self._overhead
        try:
            while len(data) > room:
                self._overhead = MAX_HEAD_BYTES
                self._parser.feed_data(data[:room])
                if self._overhead:
                    raise ProtocolError(
                        f"the reply's head or trailers exceed {MAX_HEAD_BYTES} bytes"
                    )
                data, room = data[room:], MAX_HEAD_BYTES
            self._overhead += len(data)
            self._parser.feed_data(data)
        except ProtocolError as error:
            self._reject(error)
        except httptools.HttpParserCallbackError as error:
            self._read_loosely(error.__context__ or error)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade) as error:
            if self.status == SWITCHING:
                self._switch(data[error.args[0] :])
            else:
                self._read_loosely(error)
        else:
            if self._complete:
                self._end(None)
            elif self._take and self._reader and 0 < self._buffered < MAX_PUSHED_BYTES:
                self._push_now(self._take, self._reader)
            elif self._pieces:
                self._serve_reader()
                if self._buffered > MAX_BUFFERED_BYTES and self._connection is not None:
                    self._paused = True
                    self._connection.pause_reading()

    def feed_end(self, error: Exception | None) -> None:
        if error is not None:
            self._end(ReadError(f"the connection to the upstream broke: {error}"))
        elif self._ends_at_close:
            self._end(None)
        else:
            when = "in the middle of its reply" if self.has_begun else "without a reply"
            self._end(ProtocolError(f"the upstream closed the connection {when}"))

    # The parser's callbacks. An exception stops it.

    def on_message_begin(self) -> None:
        if self._complete:
            raise ValueError("bytes after the reply")

    def on_header(self, name: bytes, value: bytes) -> None:
        if not self.status:  # or it is a trailer
            self.headers.append((name.lower(), value.rstrip(b" \t")))

    def on_headers_complete(self) -> None:
        status = self._fast_parser.get_status_code()
        switches = status == SWITCHING and self.may_switch and self._fast_parser.should_upgrade()
        if status < 100 or (status == SWITCHING and not switches):
            raise ValueError(f"unexpected status {status}")
        if status < 200 and not switches:
            self.headers.clear()
            return
        self._read_framing()
        self.status = status
        self._overhead = 0
        self._heard.clear()
        if self.opens_tunnel and status < 300:
            # The tunnel begins here, whatever the head says of a body or of closing.
            self._complete = self._reusable = True
        elif self._method == "HEAD" or status in (204, 304):
            self.on_message_complete()
        if status >= 300:
            self._stop_upload()
        self._wake_head_waiter()

    def on_body(self, data: bytes) -> None:
        if self._complete:
            raise ValueError("a body where none belongs")
        self._pieces.append(data)
        self._buffered += len(data)
        self._overhead = 0

    def on_message_complete(self) -> None:
        if self.status > SWITCHING and not self._complete:
            self._complete = True
            self._reusable = self._fast_parser.should_keep_alive()

    def _new_parser(self) -> httptools.HttpResponseParser:
        self._fast_parser = parser = httptools.HttpResponseParser(self)
        # What stock httpx accepts too. The framing is never passed on, so none can be smuggled.
        parser.set_dangerous_leniencies(
            lenient_chunked_length=True,
            lenient_optional_cr_before_lf=True,
            lenient_spaces_after_chunk_size=True,
        )
        return parser

    def _switch(self, rest: bytes) -> None:
        self._parser = cast(LooseHead, SimpleNamespace(feed_data=self.on_body))
        self._ends_at_close = True
        if rest:
            self.feed(rest)

    def _read_loosely(self, error: BaseException) -> None:
        """For a head with a folded header, say, or with the same length twice."""
        heard = b"".join(self._heard)
        if self._is_loose or not heard.startswith(b"HTTP/"):
            self._reject(error)
            return
        self._is_loose, self._overhead = True, 0
        self._parser = LooseHead(MAX_HEAD_BYTES, self._read_body_after)
        self.feed(heard)

    def _read_body_after(self, status: int, headers: Headers, rest: bytes) -> None:
        """The fast parser is given a head with only the framing, which it adds to the others."""
        self.headers, self._parser = without(headers, *FRAMING), self._new_parser()
        fields = encode_fields([pair for pair in headers if pair[0] in FRAMING])
        self._parser.feed_data(b"HTTP/1.0 %d\r\n%b\r\n%b" % (status, fields, rest))  # no reuse

    def _read_framing(self) -> None:
        if b"transfer-encoding" not in (names := dict(self.headers)):
            self._ends_at_close = b"content-length" not in names
        elif find(self.headers, b"transfer-encoding").lower() != b"chunked":
            raise ValueError("a transfer encoding other than chunked")
        elif not self._fast_parser.should_keep_alive() and self._misreads_chunks():
            raise ValueError("a tab after `chunked`")
        elif b"content-length" in names:  # chunks overrule it (RFC 9112, 6.3)
            self.headers = without(self.headers, b"content-length")

    def _misreads_chunks(self) -> bool:
        """The fast parser would read them as a body that lasts until the close."""
        return not self._is_loose and bool(_TAB_AFTER_CHUNKED.search(b"".join(self._heard)))

    def _reject(self, reason: BaseException) -> None:
        self._reusable = False
        if self._complete:  # junk after a whole reply spoils only the connection
            self._end(None)
        else:
            self._end(ProtocolError(f"the upstream sent invalid HTTP: {reason}"))

    def _end(self, error: TransportError | None) -> None:
        connection, self._connection = self._connection, None
        assert connection is not None
        self._error = error
        del self._parser, self._fast_parser  # they refer back to us
        if self._reusable and self.request_is_sent:
            connection.receiver = None
            if self._paused:
                connection.resume_reading()
            self._release(connection)
        else:
            connection.close()
        self._stop_upload()
        self._wake_head_waiter()
        self._serve_reader()

    def _stop_upload(self) -> None:
        stop, self.stop_upload = self.stop_upload, None
        if stop is not None:
            stop()

    def _wake_head_waiter(self) -> None:
        if self._head_waiter is not None and not self._head_waiter.done():
            self._head_waiter.set_result(None)

    def _push_now(self, take: Callable[[bytes], bool], reader: asyncio.Future[bytes]) -> None:
        if reader.cancelled():
            return
        chunk = b"".join(self._pieces)
        self._pieces.clear()
        self._buffered = 0
        try:
            if not take(chunk):
                self._reader = None
                reader.set_result(b"")
        except Exception as error:
            self._reader = None
            reader.set_exception(error)

    def _serve_reader(self) -> None:
        """Give a waiting reader a turn's worth of what has come, or else the reply's end."""
        if not self._pieces and self._connection is not None:
            return
        reader, self._reader = self._reader, None
        if reader is None or reader.cancelled():
            return
        if not self._pieces:
            reader.set_exception(self._error or StopAsyncIteration())
            return
        chunk = b"".join(self._pieces)
        reader.set_result(chunk[:MAX_TURN_BYTES])
        rest = chunk[MAX_TURN_BYTES:]
        self._pieces, self._buffered, self._is_behind = (
            [rest] if rest else [],
            len(rest),
            bool(rest),
        )
        if self._paused and self._connection is not None and not rest:
            self._paused = False
            self._connection.resume_reading()
