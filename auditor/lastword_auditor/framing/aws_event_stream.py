"""AWS's binary event stream, in which Bedrock streams.

    total length | headers' length | CRC of those | headers | payload | CRC of all before

The numbers have four bytes each, big-endian. A `chunk` wraps an event of the model's own in base64.
"""

import json
import struct
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple
from zlib import crc32

import msgspec

from lastword_auditor.framing.base import CORRUPT, LOST, OVERSIZE, Decoder, Frame, Framing, OwnEvent
from lastword_auditor.values import dig, parse

_PRELUDE = struct.Struct(">III")
_PRELUDE_BYTES, _CRC_BYTES = _PRELUDE.size, 4
_STRING = 7
# The size of a header's value, by its type. Bytes and strings begin with their own.
_VALUE_BYTES = {0: 0, 1: 0, 2: 1, 3: 2, 4: 4, 5: 8, 6: None, _STRING: None, 8: 8, 9: 16}
MAX_HEADER_BYTES = 128 << 10  # as in AWS's SDKs
MAX_KNOWN_HEADS, LONGEST_KNOWN_HEAD = 128, 256


def _message(headers: Mapping[bytes, bytes], payload: bytes) -> bytes:
    head = b"".join(
        struct.pack(f">B{len(name)}sBH", len(name), name, _STRING, len(value)) + value
        for name, value in {**headers, b":content-type": b"application/json"}.items()
    )
    lengths = struct.pack(">II", _PRELUDE_BYTES + len(head) + len(payload) + _CRC_BYTES, len(head))
    message = lengths + crc32(lengths).to_bytes(_CRC_BYTES) + head + payload
    return message + crc32(message).to_bytes(_CRC_BYTES)


class AwsEventStream(Framing):
    name = "AWS event stream"
    media_type = b"application/vnd.amazon.eventstream"

    def can_begin_with(self, byte: bytes) -> bool:
        return byte in (b"\0", b"\1")  # no message is as long as 32 MiB

    def decoder(self, max_event_bytes: int, offset: int) -> Decoder:
        return MessageDecoder(max_event_bytes, offset)

    def wrap(self, events: Sequence[OwnEvent], after: bytes, mid_event: bool) -> bytes:
        """Our own events are errors, and only an exception makes every SDK raise."""
        headers = {b":message-type": b"exception", b":exception-type": b"modelStreamErrorException"}
        return b"".join(_message(headers, msgspec.json.encode(data)) for _, data in events)

    def following(self, name: bytes, data: bytes) -> bytes:
        if name == b"error":
            return self.wrap([(name, dig(parse(data), "error") or {})], b"", False)
        payload = data if name else msgspec.json.encode(_WrappedEvent(data))
        return _message({b":message-type": b"event", b":event-type": name or b"chunk"}, payload)


# The SDKs skip an event of a type that they don't know.
AWS_EVENT_STREAM = AwsEventStream(
    padding=_message({b":message-type": b"event", b":event-type": b"keepalive"}, b"{}")
)


class _MessageType(NamedTuple):
    event_type: bytes
    error_type: str | None = None  # set for an exception or an error
    error_message: str = ""


class _MessageTypes(dict[bytes, _MessageType]):
    """A stream has the same few blocks of headers again and again."""

    def __missing__(self, block: bytes) -> _MessageType:
        headers = dict(_read_headers(block))
        if headers.get(b":message-type") in (b"exception", b"error"):
            error_type = headers.get(b":exception-type") or headers.get(b":error-code", b"")
            message = headers.get(b":error-message", b"").decode(errors="replace")
            return _MessageType(b"error", error_type.decode("latin-1"), message)
        head = _MessageType(headers.get(b":event-type", b"").replace(b"\n", b"") or b"other")
        if len(self) >= MAX_KNOWN_HEADS:
            self.clear()
        if len(block) <= LONGEST_KNOWN_HEAD:
            self[block] = head
        return head


def _read_headers(block: bytes) -> Iterator[tuple[bytes, bytes]]:
    """Raises `LookupError` if they are malformed."""
    at = 0
    while at < len(block):
        name_end = at + 1 + block[at]
        name, size, at = block[at + 1 : name_end], _VALUE_BYTES[block[name_end]], name_end + 1
        if size is None:
            size, at = block[at] << 8 | block[at + 1], at + 2
        if at + size > len(block):
            raise IndexError("a header's value is cut short")
        yield name, block[at : at + size]
        at += size


class _WrappedEvent(msgspec.Struct, gc=False):
    event: bytes = msgspec.field(name="bytes")


_MESSAGE_TYPES = _MessageTypes()
_decode_chunk = msgspec.json.Decoder(_WrappedEvent).decode


class MessageDecoder:
    def __init__(self, max_event_bytes: int, offset: int = 0) -> None:
        self.settled = offset
        self._limit = max_event_bytes
        self._begun = bytearray()  # a message whose end has not come
        self._needed = 0  # how long that must be before it is worth another look
        self._is_lost = False

    @property
    def in_event(self) -> bool:
        return bool(self._begun)

    def feed(self, chunk: bytes) -> list[Frame]:
        if self._is_lost:
            return []
        if self._begun:
            self._begun += chunk
            if len(self._begun) < self._needed:
                return []
            chunk = bytes(self._begun)
            self._begun.clear()
        frames: list[Frame] = []
        at, size, self._needed = 0, len(chunk), _PRELUDE_BYTES
        while size - at >= _PRELUDE_BYTES:
            length, head_length, checksum = _PRELUDE.unpack_from(chunk, at)
            payload_at, end = at + _PRELUDE_BYTES + head_length, at + length
            if (
                crc32(chunk[at : at + 8]) != checksum
                or payload_at > end - _CRC_BYTES
                or head_length > MAX_HEADER_BYTES
            ):
                return self._lose(frames, LOST)
            if length > self._limit:
                return self._lose(frames, OVERSIZE)
            if end > size:
                self._needed = length
                break
            self.settled += length
            frames.append(self._read(chunk[at:end], payload_at - at))
            at = end
        if at < size:
            self._begun += chunk[at:]
        return frames

    def close(self) -> list[Frame]:
        begun = bytes(self._begun)
        return [(b"", begun, self.settled + len(begun))] if begun else []

    def mend(self, rest: bytes, is_whole_event: bool) -> bytes:
        return b""

    def _read(self, message: bytes, payload_at: int) -> Frame:
        if crc32(message[:-_CRC_BYTES]) != int.from_bytes(message[-_CRC_BYTES:]):
            return CORRUPT, b"", self.settled
        payload = message[payload_at:-_CRC_BYTES]
        try:
            name, error_type, words = _MESSAGE_TYPES[message[_PRELUDE_BYTES:payload_at]]
            if name == b"chunk":
                return b"", _decode_chunk(payload).event, self.settled
        except (LookupError, ValueError, RecursionError):
            return CORRUPT, b"", self.settled
        if error_type is not None:
            body = parse(payload)
            error = {"type": error_type, "message": dig(body, "message") or words}
            payload = json.dumps({"error": error}).encode()
        return name, payload, self.settled

    def _lose(self, frames: list[Frame], why: bytes) -> list[Frame]:
        """Nothing marks the start of a later message."""
        self._is_lost = True
        return [*frames, (why, b"", self.settled)]
