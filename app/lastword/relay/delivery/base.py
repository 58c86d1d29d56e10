"""What the modes share: holding a reply back while a retry is still possible."""

from abc import ABC, abstractmethod

from msgspec import Struct

from lastword.http import headers
from lastword.relay.delivery.decisions import Abort, Commit, Fail, Finish, Pad, Stop
from lastword.relay.delivery.held import Held
from lastword_auditor.wire import (
    OUTPUT,
    OWN_ENDINGS,
    Audit,
    Ending,
    Judged,
    Outcome,
    Result,
    is_accepted,
)


class Terms(Struct, frozen=True, kw_only=True):
    upstream: str
    stream_id: str
    streamed: bool
    may_stream: bool = False  # it did not say so in a way that we know
    may_retry: bool = False
    retries_empty: bool = False
    is_padded: bool = False  # so the client has its 200 already
    request_headers: headers.Headers = []


class Delivery(ABC):
    def __init__(self, terms: Terms, held: Held) -> None:
        self.committed = False
        self._terms = terms
        self._held = held
        self._status = 0
        self._headers: headers.Headers = []
        self._accepted = False

    def on_head(self, status: int, head: headers.Headers) -> Commit | Stop | None:
        self._status, self._headers, self._accepted = status, head, is_accepted(status)
        return None

    @abstractmethod
    def on_chunk(self, chunk: bytes, events: list[Judged]) -> bytes | Commit | Stop:
        """`events` are those that ended in this chunk. Bytes are to go out now."""

    def on_silence(self) -> Pad | None:
        """The client has had nothing for a while."""
        return None

    @abstractmethod
    def on_end(self, result: Result, last_event: Judged | None) -> Finish | Abort | Fail:
        """Asked only of the last attempt."""

    def _commit(self) -> Commit:
        self.committed = True
        return Commit(self._status, self._headers, self._held.take_all())

    def _is_due(self, audit: Audit, events: list[Judged]) -> bool:
        """Whether the client could use what has come. An unstreamed reply waits for its verdict."""
        terms, framing = self._terms, audit.framing
        if not self._accepted:
            return False
        if audit.blind:
            return not audit.is_broken
        if not ((terms.streamed or terms.may_stream) and framing and framing.is_stream):
            return False
        if not terms.may_retry:
            return audit.is_recognised
        if any(kind in OUTPUT for kind, _, _ in events):
            return True
        empty = audit.claim is Outcome.COMPLETED and not audit.has_content
        return audit.claim is not None and not (audit.in_doubt or (empty and terms.retries_empty))

    def _end_as_upstream_did(self, result: Result) -> Finish | Abort:
        """What broke off breaks off for the client too: a reset is never tidied into an end."""
        commit = None if self.committed else self._commit()
        if result.ending is Ending.END_OF_BODY or self._only_lingered(result):
            return Finish(commit)
        return Abort(commit)

    def _only_lingered(self, result: Result) -> bool:
        """We stopped waiting for a reply that had its last word, and promised no length."""
        gave_up = result.ending is Ending.TRAILING_TIMEOUT or result.ending in OWN_ENDINGS
        return (
            gave_up and result.had_last_word and not headers.find(self._headers, b"content-length")
        )
