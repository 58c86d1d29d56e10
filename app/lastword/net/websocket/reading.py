"""Bytes to frames. A long one comes as fragments, so that none takes long or much memory."""

import zlib
from collections.abc import Generator, Iterator
from typing import TypeAlias

from websockets.exceptions import ProtocolError
from websockets.extensions import Extension
from websockets.frames import CTRL_OPCODES, Frame, Opcode, apply_mask  # type: ignore[attr-defined]
from websockets.streams import StreamReader

from lastword.net.headers import Headers, find

Frames: TypeAlias = Iterator[Frame | None]  # None until more is fed. It raises `ProtocolError`
EXTENSIONS = b"sec-websocket-extensions"
DEFLATE = b"permessage-deflate"
PIECE_BYTES = 64 << 10  # a multiple of a mask's length
_FLUSH = b"\0\0\xff\xff"  # which a sender leaves off each message (RFC 7692, 7.2.1)
_CONT = Opcode.CONT


class _AnyExtension(Extension):
    """Lets the reserved bits pass."""

    is_compressed = False

    def decode(self, frame: Frame, *, max_size: int | None = None) -> Frame:
        self.is_compressed = frame.rsv1
        frame.rsv1 = frame.rsv2 = frame.rsv3 = False
        return frame


def plain_frames(stream: StreamReader, is_masked: bool, agreed: Headers) -> Frames:
    """`agreed` are the headers of the 101."""
    if DEFLATE in find(agreed, EXTENSIONS):
        return _inflated(frames_in(stream, is_masked, has_extension=True))
    return frames_in(stream, is_masked, has_extension=False)


def frames_in(stream: StreamReader, is_masked: bool, has_extension: bool) -> Frames:
    extension, unread, mask, in_message = _AnyExtension(), 0, b"", False
    extensions = [extension] if has_extension else []

    def read(size: int) -> Generator[None, None, bytes]:
        """A long payload is left in the stream. What was read before it is its mask."""
        nonlocal unread, mask
        if size > PIECE_BYTES:
            unread = size
            return b""
        mask = bytes((yield from stream.read_exact(size)))
        return mask

    while True:
        while not stream.buffer:
            yield None
        frame = yield from Frame.parse(read, mask=is_masked, extensions=extensions)
        frame.rsv1 = extension.is_compressed
        if frame.opcode not in CTRL_OPCODES:
            if (frame.opcode is _CONT) != in_message:
                raise ProtocolError("a fragment out of order")
            in_message = not frame.fin
        elif unread or frame.rsv1:
            raise ProtocolError("a long or compressed control frame")
        if not unread:
            yield frame
        while unread:
            piece = yield from stream.read_exact(min(unread, PIECE_BYTES))
            unread -= len(piece)
            data = apply_mask(piece, mask) if is_masked else bytes(piece)
            yield Frame(frame.opcode, data, frame.fin and not unread, frame.rsv1)
            frame.opcode = _CONT


def _inflated(frames: Frames) -> Frames:
    """The largest window, kept between messages, reads whatever the two ends have agreed on."""
    inflater, is_compressed = zlib.decompressobj(-zlib.MAX_WBITS), False
    for frame in frames:
        is_data = frame is not None and frame.opcode not in CTRL_OPCODES
        if frame is not None and is_data and frame.opcode is not _CONT:
            is_compressed = frame.rsv1
        if frame is None or not (is_data and is_compressed):
            yield frame
            continue
        opcode, data, has_more = frame.opcode, bytes(frame.data) + _FLUSH * frame.fin, True
        while has_more:
            try:
                piece = inflater.decompress(data, PIECE_BYTES)
            except zlib.error:
                raise ProtocolError("a message that can't be inflated") from None
            data = inflater.unconsumed_tail
            has_more = len(piece) == PIECE_BYTES and not inflater.eof
            yield Frame(opcode, piece, frame.fin and not has_more)
            opcode = _CONT
        if inflater.eof:
            if len(inflater.unused_data) > PIECE_BYTES:
                raise ProtocolError("a message that goes on after its last block")
            inflater = zlib.decompressobj(-zlib.MAX_WBITS) if frame.fin else inflater
