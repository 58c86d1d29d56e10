"""A body that resends a conversation, whose old images may be more than we can keep.

The session has those already. Were they counted, a long chat would be refused from then on.
"""

import asyncio
import io
import re
from collections import deque
from collections.abc import AsyncIterator
from functools import partial

from lastword.net.bodies.memory import Share
from lastword.net.bodies.outline import Outline
from lastword.net.bodies.reader import MAX_MEMBERS, Body, BodyReader, ReadPiece
from lastword.net.compression import CorruptBodyError, Inflater, UnknownEncodingError, slices
from lastword.net.downstream import ClientRequest
from lastword.net.errors import LimitError
from lastword.settings import Settings
from lastword_harness import HarnessError
from lastword_harness.support.long_work import run_work

LEFT_OUT = "[left out by Lastword]"
_BLOCK_BYTES = 16 << 10  # a string that is no longer than this always stays
_IMAGE = re.compile(rb"data:|[A-Za-z0-9+/\\]{256}")


class Abridged:
    """A JSON text, fed piece by piece, that can give up its oldest images."""

    def __init__(self) -> None:
        self.size = 0
        self.left_out = 0
        self._segments = [bytearray()]  # the last is a string's content while one is open
        self._images: deque[bytearray] = deque()
        self._is_in_string = False
        self._backslash = b""  # that ended the last block, and escapes the next one's first byte

    def feed(self, piece: bytes) -> None:
        self.size += len(piece)
        for block in slices(piece, _BLOCK_BYTES):
            self._take(self._backslash + block)

    def shrink_to(self, size: int) -> None:
        while self.size > size and self._images:
            image = self._images.popleft()
            self.size -= len(image) - len(LEFT_OUT)
            image[:] = LEFT_OUT.encode()
            self.left_out += 1

    def text(self) -> bytes:
        """Once, at the end."""
        whole = io.BytesIO()
        for segment in self._segments:
            whole.write(segment)
            segment.clear()
        whole.write(self._backslash)
        return whole.getvalue()

    def _take(self, block: bytes) -> None:
        plain = block.replace(b"\\\\", b"__").replace(b'\\"', b"__") if b"\\" in block else block
        self._backslash = b"\\" if plain.endswith(b"\\") else b""
        start, end = 0, len(block) - len(self._backslash)
        if quotes := plain.count(b'"'):
            if self._is_in_string:
                start = plain.index(b'"')
                (string := self._segments[-1]).extend(block[:start])
                if len(string) > _BLOCK_BYTES and _IMAGE.match(string):
                    self._images.append(string)
                    self._segments.append(bytearray())
                else:  # or a body sent byte by byte would be a segment for each string
                    self._segments.pop()
                    self._segments[-1] += string
            self._is_in_string ^= quotes % 2 == 1
            if self._is_in_string:
                opened = plain.rindex(b'"') + 1
                self._segments[-1] += block[start:opened]
                self._segments.append(bytearray())
                start = opened
        self._segments[-1] += block[start:end]


class HistoryReader(BodyReader):
    """It keeps `max_chat_bytes` of a body that is longer. Its caller judges what was left out."""

    limit_name = "max_chat_bytes"
    left_out = 0

    def __init__(self, settings: Settings, share: Share, copies: int, has_history: bool) -> None:
        super().__init__(settings.max_chat_bytes, settings.max_json_values, share, copies)
        self._most_sent = settings.max_chat_history_bytes
        self._may_abridge = has_history and self._limit > _BLOCK_BYTES  # or no image could fit

    async def read(self, request: ClientRequest, read: ReadPiece) -> Body:
        length = request.header(b"content-length")
        if encoding := request.header(b"content-encoding"):
            read = partial(anext, self._inflated(read, encoding), None)
        elif not self._may_abridge or (length and int(length) <= self._limit):
            return await super().read(request, read)
        self._check_sent(int(length or 0))
        abridged, sent, taken = Abridged(), 0, 0
        while (piece := await read()) is not None:
            self._check_sent(sent := sent + len(piece))
            abridged.feed(piece)
            if self._may_abridge:
                abridged.shrink_to(self._limit)
            self._check_size(abridged.size)
            await self._share.take(max(0, abridged.size - taken))
            taken = max(taken, abridged.size)
            await asyncio.sleep(0)
        await self._share.take(abridged.size * self._copies)
        text = await run_work("chat", self._share.is_long, abridged.text)
        self.left_out = abridged.left_out
        body = Body(text, text, await self._outline(text))
        self._share.settle(-self._windows)
        return body

    def refuse(self) -> None:
        self._check_size(self._limit + 1)

    async def _finished(self, outline: Outline) -> bytes:
        return b""  # it was made only to count the values

    async def _inflated(self, read: ReadPiece, coding: bytes) -> AsyncIterator[bytes]:
        sent = 0
        try:
            inflater = Inflater(coding, MAX_MEMBERS)
            while (packed := await read()) is not None:
                sent += len(packed)
                for piece in inflater.inflate(packed):
                    self._check_sent(max(sent, inflater.largest_output))
                    await self._take_windows(inflater)
                    yield piece
        except (UnknownEncodingError, CorruptBodyError):
            raise HarnessError("the body is not in its content-encoding") from None

    def _check_sent(self, size: int) -> None:
        if size > max(self._most_sent, self._limit):
            words = (
                f"the request's body is larger than max_chat_history_bytes ({self._most_sent} "
                "bytes): send only the last message"
            )
            raise LimitError(413, "request_too_large", words, "max_chat_history_bytes")
