"""The `observe` mode: the upstream's bytes, unchanged, as they arrive."""

from lastword.net.headers import Headers, find
from lastword.relay.delivery.base import (
    BODY,
    ClientHas,
    Commit,
    Delivery,
    DeliveryTerms,
    Fail,
    Finish,
    HeadKind,
    Stop,
)
from lastword.relay.delivery.failure import failure_of, unaudited_stream
from lastword.relay.delivery.held import Held
from lastword_auditor.wire import AttemptResult, Audit, Ending, Judged, is_accepted, is_stream_type


class Observe(Delivery):
    def __init__(
        self, audit: Audit | None, terms: DeliveryTerms, held: Held, client_has: ClientHas
    ) -> None:
        super().__init__(terms, held, client_has)
        self._audit = audit

    def on_head(self, status: int, head: Headers) -> Commit | Stop | None:
        is_refusing = self._terms.refuses_stream and self._audit is None and is_accepted(status)
        if is_refusing and is_stream_type(find(head, b"content-type")):
            return Stop(Ending.UNAUDITED_STREAM)
        super().on_head(status, head)
        return None if self._terms.may_retry else self._commit()

    def on_chunk(self, chunk: bytes, events: list[Judged]) -> bytes | Commit:
        if self.client_has is BODY:
            return chunk
        self._held.add(chunk)
        # At a cap, the chance of a retry is worth less than the reply.
        if self._held.book(len(chunk)) or (self._audit and self._is_due(self._audit, events)):
            return self._commit()
        return b""

    def on_silence(self) -> Commit | None:
        """Only the upstream's own bytes may end it."""
        is_held = self._head is HeadKind.DOCUMENT and not self.committed
        return self._commit() if is_held else None

    def on_end(self, result: AttemptResult, last_event: Judged | None) -> Finish | Fail:
        if result.ending is Ending.UNAUDITED_STREAM:
            return Fail(unaudited_stream(self._terms.upstream))
        if result.status is None:
            return Fail(failure_of(result, self._terms.upstream))
        return self._end_as_upstream_did(result)
