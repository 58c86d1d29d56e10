"""A `Framing` holds a format's fixed facts. Its `Decoder` follows one body."""

import sys
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Protocol, TypeAlias

# The event's name (empty if it has none), its data, and the offset in the body where it ends.
# A plain tuple, because one is made for every token.
Frame: TypeAlias = tuple[bytes, bytes, int]
# An event that Lastword writes: its name (or nothing), and its data.
OwnEvent: TypeAlias = tuple[bytes, Mapping[str, Any]]

# Names that no SSE event can have, since they hold a line break.
STRAY = b"\nstray"  # text that is no part of the framing: a bare JSON error, an HTML page
OVERSIZE = b"\noversize"  # an event that passed the size limit, and was dropped
CORRUPT = b"\ncorrupt"  # an event that fails its checksum, or can't be unwrapped
LOST = b"\nlost"  # the framing is broken, and no later event can be found


class Decoder(Protocol):
    settled: int  # no event is under way at this offset

    @property
    def in_event(self) -> bool: ...

    def feed(self, chunk: bytes) -> list[Frame]: ...

    def close(self) -> list[Frame]:
        """What was under way when the body ended. It may be whole, or cut anywhere."""

    def mend(self, rest: bytes, is_whole_event: bool) -> bytes:
        """A proper end for a closed body, in place of `rest`: its bytes from `settled` on."""


@dataclass(frozen=True, slots=True)
class Framing(ABC):
    name: ClassVar[str]  # for people
    media_type: ClassVar[bytes]
    is_stream: ClassVar[bool] = True  # a client can use one event before the next has come
    max_event_bytes: ClassVar[int] = sys.maxsize  # whatever the options allow

    padding: bytes = b"\n"  # what clients ignore between two events

    @abstractmethod
    def can_begin_with(self, byte: bytes) -> bool:
        """`byte` is a body's first, after any byte order mark and white space."""

    @abstractmethod
    def decoder(self, max_event_bytes: int, offset: int) -> Decoder: ...

    @abstractmethod
    def wrap(self, events: Sequence[OwnEvent], after: bytes, mid_event: bool) -> bytes:
        """Events that end a body. `after` is the end of what the client has of it, if anything."""

    @abstractmethod
    def following(self, name: bytes, data: bytes) -> bytes:
        """A provider's event, for a body that has had others."""
