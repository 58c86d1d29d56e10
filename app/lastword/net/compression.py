"""Inflates a body as it arrives, in bounded pieces: a few bytes can stand for gigabytes."""

import math
import sys
import zlib
from collections.abc import Callable, Iterator
from typing import Protocol

import brotli

from lastword.net.errors import LimitError

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

PIECE_BYTES = 32 << 10  # of tiny events, as much as is audited in a few milliseconds
MAX_LAYERS = 3
_STEP_BYTES = 4 << 10  # of input: what is left of it is copied at the end of every member
_ZSTD_WINDOW_BITS = 25  # 32 MiB, where HTTP allows 8 (RFC 9659) and the library 128


class UnknownEncodingError(Exception):
    pass


class CorruptBodyError(Exception):
    pass


class _Layer(Protocol):
    window: int  # the most of its output that it remembers
    members: int  # that have ended

    def inflate(self, data: bytes) -> Iterator[bytes]: ...


class _Zlib:
    """gzip, of one member or several, and deflate, with or without its zlib header."""

    window = 32 << 10

    def __init__(self) -> None:
        self._state: zlib._Decompress | None = None
        self.members = 0
        self._is_over = False  # the rest is padding, which clients ignore as well

    def inflate(self, data: bytes) -> Iterator[bytes]:
        more = bool(data) and not self._is_over
        while more:
            if self._state is None:
                if self.members and data[0] != 0x1F:
                    self._is_over = True
                    return
                wrapped = data[0] == 0x1F or data[0] & 0x8F == 0x08
                self._state = zlib.decompressobj(
                    zlib.MAX_WBITS + 32 if wrapped else -zlib.MAX_WBITS
                )
            state = self._state
            yield (piece := state.decompress(data, PIECE_BYTES))
            if state.eof:
                self._state, self.members = None, self.members + 1
            data = state.unused_data if state.eof else state.unconsumed_tail
            more = bool(data) or (len(piece) == PIECE_BYTES and not state.eof)


class _Brotli:
    window = 16 << 20

    def __init__(self) -> None:
        self._state = brotli.Decompressor()
        self.members = 0

    def inflate(self, data: bytes) -> Iterator[bytes]:
        while piece := self._state.process(data, output_buffer_limit=PIECE_BYTES):
            yield piece
            data = b""
            if self._state.is_finished():
                return


class _Zstd:
    window = 1 << _ZSTD_WINDOW_BITS

    def __init__(self) -> None:
        self._state = _zstd_frame()
        self._has_begun = False
        self.members = 0

    def inflate(self, data: bytes) -> Iterator[bytes]:
        while data or not self._state.needs_input:
            if not self._has_begun:  # the library checks less of a frame that it gets all at once
                self._state.decompress(data[:1])
                data, self._has_begun = data[1:], True
            yield self._state.decompress(data, PIECE_BYTES)
            data = b""
            if self._state.eof:
                data, self._state = self._state.unused_data, _zstd_frame()
                self._has_begun = False
                self.members += 1


def _zstd_frame() -> zstd.ZstdDecompressor:
    window = zstd.DecompressionParameter.window_log_max
    return zstd.ZstdDecompressor(options={window: _ZSTD_WINDOW_BITS})


_LAYERS: dict[bytes, Callable[[], _Layer]] = {
    b"gzip": _Zlib,
    b"x-gzip": _Zlib,
    b"deflate": _Zlib,
    b"br": _Brotli,
    b"zstd": _Zstd,
}


class Inflater:
    def __init__(self, content_encoding: bytes, max_members: float = math.inf) -> None:
        """Only a request has `max_members`, past which it is refused."""
        names = [name.strip() for name in content_encoding.lower().split(b",")]
        names = [name for name in names if name not in (b"", b"identity")]
        if len(names) > MAX_LAYERS or not _LAYERS.keys() >= set(names):
            raise UnknownEncodingError
        self._layers = [_LAYERS[name]() for name in reversed(names)]
        self._outputs = [0] * len(names)
        self._max_members = max_members

    @property
    def windows(self) -> int:
        """The memory that it has come to use."""
        return sum(map(min, self._outputs, (layer.window for layer in self._layers)))

    @property
    def largest_output(self) -> int:
        """Of any layer, so far: an inner one can be huge though nothing comes of it."""
        return max(self._outputs, default=0)

    def inflate(self, data: bytes) -> Iterator[bytes]:
        """Each piece took little work, and may be empty. Take turns between two of them."""
        try:
            yield from self._through(0, data)
        except (zlib.error, brotli.error, zstd.ZstdError) as error:
            raise CorruptBodyError from error

    def _through(self, depth: int, data: bytes) -> Iterator[bytes]:
        if depth == len(self._layers):
            yield from slices(data, 2 * PIECE_BYTES)
            return
        layer = self._layers[depth]
        for step in slices(data, _STEP_BYTES):
            is_idle = True
            for piece in layer.inflate(step):
                self._outputs[depth] += len(piece)
                if layer.members > (most := self._max_members):
                    words = f"the request's body is compressed in more than {most} parts"
                    raise LimitError(413, "request_too_large", words, "compressed_parts")
                if piece:
                    is_idle = False
                    yield from self._through(depth + 1, piece)
            if is_idle:
                yield b""


def slices(data: bytes, size: int) -> Iterator[bytes]:
    return (data[start : start + size] for start in range(0, len(data), size))


def inflate_whole(content_encoding: bytes, data: bytes, limit: int) -> bytes | None:
    """None if it can't be inflated, or is longer than `limit` then."""
    plain = bytearray()
    try:
        for piece in Inflater(content_encoding).inflate(data):
            plain += piece
            if len(plain) > limit:
                return None
    except (UnknownEncodingError, CorruptBodyError):
        return None
    return bytes(plain)
