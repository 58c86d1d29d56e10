"""The `guard` and `hold` modes: a whole answer, or an error that the client's SDK raises."""

from codecs import BOM_UTF8
from collections import deque

from lastword.http import headers
from lastword.http.errors import HttpError, format_error
from lastword.relay.delivery.base import Delivery, Terms
from lastword.relay.delivery.decisions import Abort, Commit, Fail, Finish, Pad, Stop
from lastword.relay.delivery.failure import failure_of
from lastword.relay.delivery.held import Held
from lastword_auditor.wire import (
    OUTPUT,
    OWN_ENDINGS,
    Audit,
    Ending,
    Judged,
    Kind,
    Result,
    WholeEvents,
    error_message,
    streams_in_lines,
)


class Guard(Delivery):
    def __init__(self, audit: Audit, terms: Terms, held: Held) -> None:
        super().__init__(terms, held)
        self._audit = audit
        self._events = WholeEvents(audit)
        self._is_padded = terms.is_padded
        self._expects_events = audit.media_type != b"application/json"
        self._is_stream = False  # as the upstream's head says
        self._has_own_type = False  # the head names the framing that was asked for
        self._is_opaque = False  # in an encoding that we can't undo, and so can't mix with padding
        self._providers_words: str | None = None
        self._has_sent_body = False
        self._awaits_document = False  # the client has a 200 and white space

    def on_head(self, status: int, head: headers.Headers) -> Commit | Stop | None:
        super().on_head(status, head)
        self._is_opaque = self._audit.blind
        if self._is_opaque and self._is_padded:
            return Stop(Ending.UNKNOWN_ENCODING)
        if self._accepted:
            self._headers = headers.without(head, b"content-length")  # an error may have to follow
            media_type = headers.find(head, b"content-type").lower()
            self._has_own_type = self._expects_events and self._audit.media_type in media_type
            is_labelled = self._has_own_type or b"event-stream" in media_type
            # A 204 has no body, so no error could follow its head.
            self._is_stream = self._terms.streamed and is_labelled and status != 204
        return self._commit() if self._is_stream and self._is_due_at_head() else None

    def on_chunk(self, chunk: bytes, events: list[Judged]) -> bytes | Commit | Stop:
        ready = self._events.take(chunk, events) if self._accepted else chunk
        if self.committed and not self._has_sent_body:
            ready = self._first_of_body(ready)
        if self.committed and ready is chunk:  # plain content
            return chunk
        self._note_providers_words(events)
        if self.committed:
            is_kept_back = self._events.doubted_from is not None
            passed_cap = self._held.book(len(chunk)) if is_kept_back else None
            return Stop(passed_cap, ready) if passed_cap else ready
        self._held.add(ready)
        if passed_cap := self._held.book(len(chunk)):
            return self._overflow(passed_cap)
        return self._commit() if self._is_due(self._audit, events) else b""

    def on_silence(self) -> Pad | None:
        """The first padding commits the client to status 200, though not to this attempt."""
        if self._is_opaque or (self.committed and not self._accepted) or self._may_spoil():
            return None
        if not (padding := self._events.padding(self.committed)):
            return None
        self._is_padded = True
        return Pad(self._stream_head(), padding)

    def on_end(self, result: Result, last_event: Judged | None) -> Finish | Abort | Fail:
        self._note_providers_words([last_event] if last_event else [])
        if result.is_answer:
            return self._finish(self._events.rest(last_event))
        if self._audit.is_foreign and result.accepted:
            return self._end_as_upstream_did(result)
        if result.status is not None and not result.accepted and not self._is_padded:
            return self._end_as_upstream_did(result)  # its own error, which every SDK raises
        error = failure_of(result, self._terms.upstream, self._providers_words)
        if self._awaits_document:  # no JSON, so that its SDK raises, and retries only as it would
            words = format_error(error, self._terms.stream_id).encode()
            return (Finish if result.ending is Ending.END_OF_BODY else Abort)(data=words)
        # Clients retry a 5xx far more often than the broken stream that it would stand for.
        replaces_stream = (
            result.accepted and result.ending not in OWN_ENDINGS and self._expects_events
        )
        if self.committed or self._is_padded or (replaces_stream and error.status >= 500):
            # Clients also retry an error that comes before any content.
            ended_empty = result.ending is Ending.END_OF_BODY and not self._events.has_begun
            return self._end_in(error, replaces_stream and (ended_empty or not self.committed))
        return Fail(error, headers.for_own_reply(self._headers))

    def _commit(self) -> Commit:
        commit = super()._commit()
        if commit.body:
            commit.body[0] = self._first_of_body(commit.body[0])
        return commit

    def _first_of_body(self, data: bytes) -> bytes:
        """After our padding, a byte order mark would spoil the first event."""
        self._has_sent_body = bool(data)
        return data.removeprefix(BOM_UTF8) if self._is_padded else data

    def _is_padded_by_upstream(self) -> bool:
        """Gateways send white space before a slow reply, to keep their clients' timeouts off."""
        audit, terms = self._audit, self._terms
        is_blank = self._accepted and self._held.size > 0 and not (audit.framing or audit.blind)
        if not is_blank or terms.streamed or terms.may_stream:
            return False
        return b"json" in headers.find(self._headers, b"content-type")  # or no SDK would raise

    def _may_spoil(self) -> bool:
        """Whether padding, and the head that comes with it, could reach a stranger's client."""
        if not self._audit.is_undecided or self._has_own_type:
            return False
        # A request for lines need not ask for a stream, and says nothing of its client's format.
        return self._accepted or (streams_in_lines(self._audit.dialect) and not self._is_padded)

    def _end_in(self, error: HttpError, is_final: bool) -> Finish | Abort:
        terms, has_head = self._terms, self.committed or self._is_padded
        message = format_error(error, terms.stream_id)
        ending = self._events.error(
            error.code,
            message,
            self.committed,
            is_final=is_final,
            is_withheld=is_final and self._is_stream and not self.committed,
            request_headers=terms.request_headers,
        )
        head = None if has_head else Commit(200, self._stream_head(), deque())
        return (Abort if ending.breaks_off else Finish)(head, ending.data, ending.apart)

    def _stream_head(self) -> headers.Headers:
        """For a 200 that begins with bytes of our own."""
        if self._is_stream and not self._is_opaque:
            return self._headers
        ours = [(b"content-type", self._audit.media_type), (b"cache-control", b"no-cache")]
        return ours + headers.for_own_reply(self._headers)

    def _finish(self, rest: bytes) -> Finish:
        if self.committed:
            return Finish(data=rest if self._has_sent_body else self._first_of_body(rest))
        self._held.add(rest)
        if not self._terms.streamed:
            self._headers = [*self._headers, (b"content-length", b"%d" % self._held.size)]
        return Finish(self._commit())

    def _note_providers_words(self, events: list[Judged]) -> None:
        for kind, _, data in events:
            if kind is Kind.ERROR and self._providers_words is None:
                self._providers_words = error_message(data)

    def _overflow(self, cap: Ending) -> Commit | Stop:
        if self._is_padded and not self._accepted:
            return Stop(cap)  # an error page must not follow our padding
        return self._commit()  # the chance of a retry is worth less than the reply

    def _is_due_at_head(self) -> bool:
        return not self._terms.may_retry

    def _is_due(self, audit: Audit, events: list[Judged]) -> bool:
        """Content that is kept back is no reason to give up a retry, or an HTTP error."""
        if self._is_padded_by_upstream():
            self._awaits_document = not self._terms.may_retry
            return self._awaits_document
        if (doubted_from := self._events.doubted_from) is None:
            return super()._is_due(audit, events)
        sound = [event for event in events if event[1] <= doubted_from]
        return any(kind in OUTPUT for kind, _, _ in sound) and super()._is_due(audit, sound)


class Hold(Guard):
    def _overflow(self, cap: Ending) -> Stop:
        return Stop(cap)

    def _is_due_at_head(self) -> bool:
        return False

    def _is_due(self, audit: Audit, events: list[Judged]) -> bool:
        return audit.is_foreign and self._accepted
