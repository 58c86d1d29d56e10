"""Inflates a body as it arrives, in bounded pieces: a few bytes can stand for gigabytes."""

import sys
import zlib
from collections.abc import Callable, Iterator
from typing import Protocol

import brotli

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

PIECE_BYTES = 1 << 20
MAX_LAYERS = 3


class UnknownEncodingError(Exception):
    pass


class CorruptBodyError(Exception):
    pass


class _Layer(Protocol):
    def inflate(self, data: bytes) -> Iterator[bytes]: ...


class _Zlib:
    """gzip, of one member or several, and deflate, with or without its zlib header."""

    def __init__(self) -> None:
        self._state: zlib._Decompress | None = None
        self._members = 0

    def inflate(self, data: bytes) -> Iterator[bytes]:
        more = bool(data)
        while more:
            if self._state is None:
                if self._members and data[0] != 0x1F:
                    return  # padding after the end, which clients ignore as well
                wrapped = data[0] == 0x1F or data[0] & 0x8F == 0x08
                self._state = zlib.decompressobj(
                    zlib.MAX_WBITS + 32 if wrapped else -zlib.MAX_WBITS
                )
            state = self._state
            yield (piece := state.decompress(data, PIECE_BYTES))
            if state.eof:
                self._state, self._members = None, self._members + 1
            data = state.unused_data if state.eof else state.unconsumed_tail
            more = bool(data) or (len(piece) == PIECE_BYTES and not state.eof)


class _Brotli:
    def __init__(self) -> None:
        self._state = brotli.Decompressor()

    def inflate(self, data: bytes) -> Iterator[bytes]:
        while piece := self._state.process(data, output_buffer_limit=PIECE_BYTES):
            yield piece
            data = b""
            if self._state.is_finished():
                return


class _Zstd:
    def __init__(self) -> None:
        self._state = zstd.ZstdDecompressor()

    def inflate(self, data: bytes) -> Iterator[bytes]:
        while data or not self._state.needs_input:
            yield self._state.decompress(data, PIECE_BYTES)
            data = b""
            if self._state.eof:
                data, self._state = self._state.unused_data, zstd.ZstdDecompressor()


_LAYERS: dict[bytes, Callable[[], _Layer]] = {
    b"gzip": _Zlib,
    b"x-gzip": _Zlib,
    b"deflate": _Zlib,
    b"br": _Brotli,
    b"zstd": _Zstd,
}


class Inflater:
    def __init__(self, content_encoding: bytes) -> None:
        names = [name.strip() for name in content_encoding.lower().split(b",")]
        names = [name for name in names if name not in (b"", b"identity")]
        if len(names) > MAX_LAYERS or not _LAYERS.keys() >= set(names):
            raise UnknownEncodingError
        self._layers = [_LAYERS[name]() for name in reversed(names)]

    def inflate(self, data: bytes) -> Iterator[bytes]:
        try:
            yield from self._through(0, data)
        except (zlib.error, brotli.error, zstd.ZstdError) as error:
            raise CorruptBodyError from error

    def _through(self, depth: int, data: bytes) -> Iterator[bytes]:
        if depth == len(self._layers):
            yield data
            return
        for piece in self._layers[depth].inflate(data):
            if piece:
                yield from self._through(depth + 1, piece)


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
