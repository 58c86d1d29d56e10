"""What the modes share: their states, what they can decide, and holding a reply for a retry."""

from abc import ABC, abstractmethod
from collections import deque
from enum import Enum, IntEnum, auto
from typing import TypeAlias

from msgspec import Struct

from lastword.net.errors import HttpError
from lastword.net.headers import Headers, find
from lastword.relay.delivery.held import Held
from lastword_auditor.wire import (
    OUTPUT,
    OWN_ENDINGS,
    AttemptResult,
    Audit,
    Ending,
    Judged,
    Kind,
    Outcome,
    is_accepted,
)

NewHead: TypeAlias = tuple[int, Headers] | None  # None if the client has one already


class ClientHas(IntEnum):
    """Only the first two pass from one attempt to the next. The others follow a commit."""

    NOTHING = auto()
    PADDING = auto()  # and so a 200 of ours
    HEAD = auto()
    PADDED_HEAD = auto()
    BODY = auto()  # some of it
    WHITE_SPACE = auto()  # under a 200: the upstream's own, before a document that is slow


class HeadKind(Enum):
    """What the upstream's head announced."""

    NONE = auto()
    ERROR = auto()
    STREAM = auto()  # and the request asked for one
    DOCUMENT = auto()  # or whatever else a success brings


# For the path of each token, since an enum is slow to give a member.
BODY, ERROR = ClientHas.BODY, HeadKind.ERROR
_UNCOMMITTED = (ClientHas.NOTHING, ClientHas.PADDING)


class Commit(Struct):
    """Send the head, and then all that was held."""

    head: NewHead
    body: deque[bytes]


class Stop(Struct):
    """Send `data`, and read no more of this attempt."""

    ending: Ending
    data: bytes = b""


class Pad(Struct):
    """Send these."""

    head: NewHead
    data: bytes


class Finish(Struct):
    """Send these, and end the reply."""

    commit: Commit | None = None
    data: bytes = b""
    apart: bytes = b""  # after a pause, so that the client gets it in a read of its own
    breaks_off: bool = False  # the connection is closed without the body's end


class Fail(Struct):
    """An HTTP error, with these further headers. Only on a socket can one follow a head."""

    error: HttpError
    headers: Headers = []


class DeliveryTerms(Struct, frozen=True, kw_only=True):
    upstream: str
    stream_id: str
    streamed: bool
    may_stream: bool = False  # it did not say so in a way that we know
    may_retry: bool = False
    retries_empty: bool = False
    refuses_stream: bool = False  # unless it is audited
    on_socket: bool = False
    request_headers: Headers = []


class Delivery(ABC):
    def __init__(self, terms: DeliveryTerms, held: Held, client_has: ClientHas) -> None:
        self.client_has = client_has
        self._terms = terms
        self._held = held
        self._head = HeadKind.NONE
        self._status = 0
        self._headers: Headers = []

    @property
    def committed(self) -> bool:
        return self.client_has not in _UNCOMMITTED

    def on_head(self, status: int, head: Headers) -> Commit | Stop | None:
        self._status, self._headers = status, head
        self._head = HeadKind.DOCUMENT if is_accepted(status) else ERROR
        return None

    @abstractmethod
    def on_chunk(self, chunk: bytes, events: list[Judged]) -> bytes | Commit | Stop:
        """`events` are those that ended in this chunk. Bytes are to go out now."""

    @abstractmethod
    def on_silence(self) -> Pad | Commit | None:
        """The client has had nothing for a while."""

    def leaves_to_client(self, result: AttemptResult) -> bool:
        """Whether this attempt is to be the last, since its client can mend it better."""
        return False

    @abstractmethod
    def on_end(self, result: AttemptResult, last_event: Judged | None) -> Finish | Fail:
        """Asked only of the last attempt."""

    def _commit(self) -> Commit:
        head = self._new_head(self._status, self._headers)
        self.client_has = BODY
        return Commit(head, self._held.take_all())

    def _new_head(self, status: int, head: Headers) -> NewHead:
        return (status, head) if self.client_has is ClientHas.NOTHING else None

    def _is_due(self, audit: Audit, events: list[Judged]) -> bool:
        """Whether the client could use what has come. An unstreamed reply waits for its verdict."""
        terms, framing = self._terms, audit.framing
        if self._head is ERROR:
            return False
        if audit.blind:
            return not audit.is_broken
        if not ((terms.streamed or terms.may_stream) and framing and framing.is_stream):
            return False
        if not terms.may_retry:
            return audit.is_recognised
        if has_output(events):
            return True
        empty = audit.claim is Outcome.COMPLETED and not audit.has_content
        return audit.claim is not None and not (audit.in_doubt or (empty and terms.retries_empty))

    def _end_as_upstream_did(self, result: AttemptResult) -> Finish:
        """What broke off breaks off for the client too: a reset is never tidied into an end."""
        commit = None if self.committed else self._commit()
        is_whole = result.ending is Ending.END_OF_BODY or self._only_lingered(result)
        return Finish(commit, breaks_off=not is_whole)

    def _only_lingered(self, result: AttemptResult) -> bool:
        """We stopped waiting for a reply that had its last word, and promised no length."""
        gave_up = result.ending is Ending.TRAILING_TIMEOUT or result.ending in OWN_ENDINGS
        return gave_up and result.had_last_word and not find(self._headers, b"content-length")


def is_padding(audit: Audit, events: list[Judged]) -> bool:
    """Whether the upstream sent the latest chunk only to show that it is there."""
    idle = (Kind.PING,) if audit.has_content else (Kind.PING, Kind.FILLER)
    return (not events or events[-1][0] in idle) and audit.is_between_events


def has_output(events: list[Judged]) -> bool:
    """Whether they bring something that is worth giving up a retry for."""
    return any(kind in OUTPUT for kind, _, _ in events)
