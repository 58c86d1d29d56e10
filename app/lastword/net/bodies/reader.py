"""Reads a JSON request whole, within the limits, and in steps that let other requests run."""

import asyncio
import io
from collections.abc import Awaitable, Callable
from contextlib import suppress

from msgspec import Struct

from lastword.net.bodies.fields import pruned
from lastword.net.bodies.long_json import STEP_BYTES, is_long
from lastword.net.bodies.memory import Share
from lastword.net.bodies.outline import Outline
from lastword.net.compression import CorruptBodyError, Inflater, UnknownEncodingError, slices
from lastword.net.downstream import ClientRequest
from lastword.net.errors import LimitError
from lastword_harness.support.long_work import run_work

ReadPiece = Callable[[], Awaitable[bytes | None]]  # None after the last
SMALL_BYTES = 256 << 10  # up to this, any JSON is parsed in a few milliseconds
MAX_MEMBERS = 10_000  # of gzip, or frames of Zstandard. A compressor writes one, or one for 64 kB


class Body(Struct):
    sent: bytes
    plain: bytes  # inflated. Empty if it can't be, or if it was compressed and nobody will copy it
    outline: bytes  # enough of `plain` to read its settings in


class BodyReader:
    limit_name = "max_request_bytes"

    def __init__(self, max_bytes: int, max_values: int, share: Share, copies: int) -> None:
        """`copies` is how many more times the plain body may come to stand in memory."""
        self._limit = max_bytes
        self._max_values = max_values
        self._share = share
        self._copies = copies
        self._windows = 0  # the inflater's own memory

    async def read(self, request: ClientRequest, read: ReadPiece) -> Body:
        encoding = request.header(b"content-encoding")
        self._check_size(int(request.header(b"content-length") or 0))
        sent = await self._gather(read, 1 if encoding else 1 + self._copies)
        if encoding:
            body = await self._inflate(sent, encoding)
        else:
            is_small = len(sent) <= min(SMALL_BYTES, self._max_values)
            body = Body(sent, sent, sent if is_small else await self._outline(sent))
        self._share.settle(-self._windows)
        return body

    async def _gather(self, read: ReadPiece, times: int) -> bytes:
        whole = io.BytesIO()  # it gives its bytes away without a copy
        while (piece := await read()) is not None:
            self._check_size(whole.tell() + len(piece))
            await self._share.take(len(piece) * times)
            whole.write(piece)
        return whole.getvalue()

    async def _inflate(self, sent: bytes, encoding: bytes) -> Body:
        """A body that we can't read is for the provider to judge."""
        plain, outline = io.BytesIO(), Outline()
        with suppress(UnknownEncodingError, CorruptBodyError):
            inflater = Inflater(encoding, MAX_MEMBERS)
            for piece in inflater.inflate(sent):
                if inflater.largest_output > self._limit:
                    break
                await self._take_windows(inflater)
                if self._copies:
                    await self._share.take(len(piece) * (self._copies + 1))
                    plain.write(piece)
                await self._add(piece, outline)
            else:
                return Body(sent, plain.getvalue(), await self._finished(outline))
        return Body(sent, b"", b"")

    async def _take_windows(self, inflater: Inflater) -> None:
        grown, self._windows = inflater.windows - self._windows, inflater.windows
        await self._share.take(grown)

    async def _outline(self, plain: bytes) -> bytes:
        outline = Outline()
        for piece in slices(plain, STEP_BYTES):
            await self._add(piece, outline)
        return await self._finished(outline)

    async def _finished(self, outline: Outline) -> bytes:
        text = outline.text()
        return await run_work("relay", True, pruned, text) if is_long(text) else text

    async def _add(self, piece: bytes, outline: Outline) -> None:
        size = outline.size
        outline.feed(piece)
        if outline.values > self._max_values:
            words = f"the request's body has more than max_json_values ({self._max_values})"
            raise LimitError(413, "request_too_large", words, "max_json_values")
        await self._share.take(outline.size - size)
        await asyncio.sleep(0)

    def _check_size(self, size: int) -> None:
        if size > self._limit:
            words = f"the request's body is larger than {self.limit_name} ({self._limit} bytes)"
            raise LimitError(413, "request_too_large", words, self.limit_name)
