"""Bytes to frames. A long one comes as fragments, so that none takes long or much memory."""

import zlib
from collections.abc import Generator, Iterator
from functools import lru_cache
from typing import TypeAlias

from msgspec import Struct
from websockets.exceptions import ProtocolError
from websockets.extensions import Extension
from websockets.frames import CTRL_OPCODES, Frame, Opcode, apply_mask  # type: ignore[attr-defined]

from lastword.net.headers import Headers, find

EXTENSIONS = b"sec-websocket-extensions"
DEFLATE = b"permessage-deflate"
PIECE_BYTES = 64 << 10  # a multiple of a mask's length
MAX_CONTROL_BYTES = 125
_MASK_BYTES = 4
_HEADER_BYTES = [{126: 4, 127: 10}.get(second & 127, 2) for second in range(256)]  # but the mask
_FLUSH = b"\0\0\xff\xff"  # which a sender leaves off each message (RFC 7692, 7.2.1)
_CONT = Opcode.CONT


class Fragment(Struct, gc=False):
    opcode: Opcode
    data: bytes
    fin: bool = True
    is_compressed: bool = False
    outline: bytes = b""  # of a long message: its short fields

    @property
    def text(self) -> bytes:
        return self.outline or self.data


Fragments: TypeAlias = Iterator[Fragment | None]  # None until more has come. Raises `ProtocolError`


def plain_fragments(received: bytearray, is_masked: bool, agreed: Headers) -> Fragments:
    """`agreed` are the headers of the 101."""
    if DEFLATE in find(agreed, EXTENSIONS):
        return _inflated(fragments_in(received, is_masked, has_extension=True))
    return fragments_in(received, is_masked, has_extension=False)


def fragments_in(received: bytearray, is_masked: bool, has_extension: bool) -> Fragments:
    """It takes them out of `received`, to which its caller adds."""
    in_message, mask_size = False, _MASK_BYTES * is_masked
    while True:
        while len(received) < 2 or len(received) < (size := _HEADER_BYTES[received[1]]):
            yield None
        header = _read_header(bytes(received[:size]), is_masked, has_extension)
        opcode, fin, is_compressed, left = header
        if opcode not in CTRL_OPCODES:
            if (opcode is _CONT) != in_message:
                raise ProtocolError("a fragment out of order")
            in_message = not fin
        start, mask = size + mask_size, None
        while True:
            end = start + (left if left < PIECE_BYTES else PIECE_BYTES)
            while len(received) < end:
                yield None
            if is_masked:
                mask = mask or received[size:start]
                data = apply_mask(received[start:end], mask)
            else:
                data = bytes(received[start:end])
            del received[:end]
            left -= end - start
            yield Fragment(opcode, data, fin and not left, is_compressed)
            if not left:
                break
            opcode, start = _CONT, 0


class _AnyExtension(Extension):
    """Lets the reserved bits pass."""

    is_compressed = False

    def decode(self, frame: Frame, *, max_size: int | None = None) -> Frame:
        self.is_compressed = frame.rsv1
        return Frame(frame.opcode, frame.data, frame.fin)


@lru_cache(maxsize=4096)  # the library's parser would cost as much as an event's audit
def _read_header(
    header: bytes, is_masked: bool, has_extension: bool
) -> tuple[Opcode, bool, bool, int]:
    """Its opcode, whether it is final, whether it is compressed, and its payload's length."""
    extension, sizes = _AnyExtension(), []

    def read(size: int) -> Generator[None, None, bytes]:
        """After the header, a mask of zeros and then no payload."""
        yield from ()
        sizes.append(size)
        return (header + bytes(_MASK_BYTES * is_masked))[sum(sizes) - size : sum(sizes)]

    try:
        next(Frame.parse(read, mask=is_masked, extensions=[extension] * has_extension))
    except StopIteration as parsed:
        frame: Frame = parsed.value
    if frame.opcode in CTRL_OPCODES and (sizes[-1] > MAX_CONTROL_BYTES or extension.is_compressed):
        raise ProtocolError("a long or compressed control frame")
    return frame.opcode, frame.fin, extension.is_compressed, sizes[-1]


def _inflated(fragments: Fragments) -> Fragments:
    """The largest window, kept between messages, reads whatever the two ends have agreed on."""
    inflater, is_compressed = zlib.decompressobj(-zlib.MAX_WBITS), False
    for fragment in fragments:
        if fragment is None or fragment.opcode in CTRL_OPCODES:
            yield fragment
            continue
        opcode, fin = fragment.opcode, fragment.fin
        if not (is_compressed := is_compressed if opcode is _CONT else fragment.is_compressed):
            yield fragment
            continue
        data, has_more = fragment.data + _FLUSH * fin, True
        while has_more:
            try:
                piece = inflater.decompress(data, PIECE_BYTES)
            except zlib.error:
                raise ProtocolError("a message that can't be inflated") from None
            data = inflater.unconsumed_tail
            has_more = len(piece) == PIECE_BYTES and not inflater.eof
            yield Fragment(opcode, piece, fin and not has_more)
            opcode = _CONT
        if inflater.eof:
            if len(inflater.unused_data) > PIECE_BYTES:
                raise ProtocolError("a message that goes on after its last block")
            inflater = zlib.decompressobj(-zlib.MAX_WBITS) if fin else inflater
