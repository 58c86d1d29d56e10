"""The `guard` and `hold` modes: a whole answer, or an error that the client's SDK raises.

What the client has only grows. With the kind of the upstream's head, it decides the error's form.

    NOTHING ── commit ─▶ HEAD ───────── bytes ─▶ BODY
       │ padding          │ padding               ▲
       ▼                  ▼                       │
    PADDING ── commit ─▶ PADDED_HEAD ── bytes ────┘

A reply that is not streamed is never padded by us. Its upstream's white space is PADDING while
the reply is held, and else WHITE_SPACE.
"""

from codecs import BOM_UTF8
from collections import deque

from lastword.net import headers
from lastword.net.errors import HttpError, format_error
from lastword.relay.delivery.base import (
    BODY,
    ERROR,
    ClientHas,
    Commit,
    Delivery,
    DeliveryTerms,
    Fail,
    Finish,
    HeadKind,
    Pad,
    Stop,
    has_output,
)
from lastword.relay.delivery.failure import failure_of
from lastword.relay.delivery.held import Held
from lastword_auditor.wire import (
    OWN_ENDINGS,
    SEPARATOR,
    AttemptResult,
    Audit,
    Cause,
    Ending,
    Habits,
    Judged,
    Outcome,
    ResultKind,
    Trait,
    WholeEvents,
    error_message,
    habits_of,
    streams_in_lines,
)

_AFTER_PADDING = {ClientHas.NOTHING: ClientHas.PADDING, ClientHas.HEAD: ClientHas.PADDED_HEAD}
_AFTER_COMMIT = {ClientHas.NOTHING: ClientHas.HEAD, ClientHas.PADDING: ClientHas.PADDED_HEAD}
_BEFORE_BODY = (ClientHas.HEAD, ClientHas.PADDED_HEAD)


class Guard(Delivery):
    def __init__(
        self,
        audit: Audit,
        terms: DeliveryTerms,
        held: Held,
        client_has: ClientHas,
        events: WholeEvents | None = None,
    ) -> None:
        super().__init__(terms, held, client_has)
        self._audit = audit
        self._events = events or WholeEvents(audit)

    def on_head(self, status: int, head: headers.Headers) -> Commit | Stop | None:
        super().on_head(status, head)
        if self.client_has is ClientHas.PADDING and self._is_opaque():
            return Stop(Ending.UNKNOWN_ENCODING)
        if self._head is ERROR:
            return None
        self._headers = headers.without(head, b"content-length")  # an error may have to follow
        is_labelled = b"event-stream" in self._media_type() or self._has_own_type()
        # A 204 has no body, so no error could follow its head.
        if not (self._terms.streamed and is_labelled and status != 204):
            return None
        self._head = HeadKind.STREAM
        return self._commit() if self._is_due_at_head() else None

    def on_chunk(self, chunk: bytes, events: list[Judged]) -> bytes | Commit | Stop:
        ready = chunk if self._head is ERROR else self._events.take(chunk, events)
        if ready is chunk and self.client_has is BODY:  # plain content
            return chunk
        self._events.note_report(events)
        if self.committed:
            ready, is_kept_back = self._as_body(ready), self._events.doubted_from is not None
            passed_cap = self._held.book(len(chunk)) if is_kept_back else None
            return Stop(passed_cap, ready) if passed_cap else ready
        self._held.add(ready)
        if passed_cap := self._held.book(len(chunk)):
            return self._overflow(passed_cap)
        return self._commit_if_due(events)

    def on_silence(self) -> Pad | None:
        """The first padding commits the client to status 200, though not to this attempt."""
        if not self.committed and self._is_padded_by_upstream():
            head = self._new_head(self._status, self._headers)
            padding = b"".join(self._held.take_all())
        elif self._is_opaque() or (self.committed and self._head is ERROR) or self._may_spoil():
            return None
        elif padding := self._events.padding(self.committed, self._habits()):
            head = self._new_head(200, self._stream_head())
        else:
            return None
        self.client_has = _AFTER_PADDING.get(self.client_has, self.client_has)
        return Pad(head, padding)

    def on_end(self, result: AttemptResult, last_event: Judged | None) -> Finish | Fail:
        self._events.note_report([last_event] if last_event else [])
        if result.is_answer or self._is_mended_by_client(result):
            return self._finish(self._events.rest(last_event))
        if self._audit.is_foreign and result.accepted:
            return self._end_as_upstream_did(result)
        if self.leaves_to_client(result) and not self.committed:
            return Finish(self._commit(), breaks_off=True)
        report = self._events.report
        error = failure_of(result, self._terms.upstream, report and error_message(report[2]))
        if self._terms.on_socket:
            return self._end_on_socket(error, result)
        match self.client_has, self._head:
            case has, HeadKind.ERROR if has is not ClientHas.PADDING:
                return self._end_as_upstream_did(result)  # its own error, which every SDK raises
            case ClientHas.NOTHING, _ if error.status < 500 or not self._replaces_stream(result):
                return Fail(error, headers.for_own_reply(self._headers))
            case has, _ if has is ClientHas.WHITE_SPACE or self._is_padded_document():
                # No JSON, so that its SDK raises, and retries only as it would.
                words = format_error(error, self._terms.stream_id).encode()
                return Finish(data=words, breaks_off=result.ending is not Ending.END_OF_BODY)
            case _:  # it has a 200, or gets one: clients retry a 5xx far more than a broken stream
                return self._end_in_event(error, result)

    def leaves_to_client(self, result: AttemptResult) -> bool:
        """A retry would throw away the work up to a checkpoint, which has been paid for."""
        can_resume = result.accepted and self._events.can_be_resumed(_cause_of(result))
        return can_resume and Trait.RESUMES in self._habits().traits

    def _is_mended_by_client(self, result: AttemptResult) -> bool:
        is_bad_call = result.report is not None and self._events.is_only_a_bad_call(result.report)
        return is_bad_call and Trait.MENDS_CALLS in self._habits().traits

    def _habits(self) -> Habits:
        return habits_of(self._terms.request_headers)

    def _commit(self) -> Commit:
        had, commit = self.client_has, super()._commit()
        self.client_has = _AFTER_COMMIT[had]
        if commit.body:
            commit.body[0] = self._as_body(commit.body[0])
        return commit

    def _as_body(self, data: bytes) -> bytes:
        """After our padding, a byte order mark would spoil the first event."""
        if not data or (had := self.client_has) not in _BEFORE_BODY:
            return data
        self.client_has = BODY
        return data.removeprefix(BOM_UTF8) if had is ClientHas.PADDED_HEAD else data

    def _finish(self, rest: bytes) -> Finish:
        if self.committed:
            return Finish(data=self._as_body(rest))
        self._held.add(rest)
        if not self._terms.streamed:
            self._headers = [*self._headers, (b"content-length", b"%d" % self._held.size)]
        return Finish(self._commit())

    def _end_in_event(self, error: HttpError, result: AttemptResult) -> Finish:
        message, client = format_error(error, self._terms.stream_id), self._habits()
        ending = self._events.error(error.code, message, self.committed, _cause_of(result), client)
        head = self._new_head(200, self._stream_head())
        commit = Commit(head, deque()) if head else None
        return Finish(commit, ending.data, ending.apart, ending.breaks_off)

    def _end_on_socket(self, error: HttpError, result: AttemptResult) -> Finish | Fail:
        """Clients recover by a provider's own codes, and its error leaves the socket in order."""
        report = self._events.report
        if report is None or not (self._head is ERROR or _cause_of(result) is Cause.REPORTED):
            return Fail(error)
        if self._head is ERROR:
            return self._end_as_upstream_did(result)
        has_it = self.committed and report[1] <= self._events.given
        head = self._new_head(self._status, self._headers)
        return Finish(head and Commit(head, deque()), b"" if has_it else report[2] + SEPARATOR)

    def _replaces_stream(self, result: AttemptResult) -> bool:
        """Whether, with no proxy, the client would have seen a stream of events break."""
        return result.accepted and result.ending not in OWN_ENDINGS and self._expects_events()

    def _stream_head(self) -> headers.Headers:
        """For a 200 that begins with bytes of our own."""
        if self._head is HeadKind.STREAM and not self._is_opaque():
            return self._headers
        ours = [(b"content-type", self._audit.media_type), (b"cache-control", b"no-cache")]
        return ours + headers.for_own_reply(self._headers)

    def _media_type(self) -> bytes:
        return headers.find(self._headers, b"content-type").lower()

    def _expects_events(self) -> bool:
        return self._audit.media_type != b"application/json"

    def _has_own_type(self) -> bool:
        """The head names the framing that was asked for."""
        return self._expects_events() and self._audit.media_type in self._media_type()

    def _is_opaque(self) -> bool:
        """An encoding is left only if we can't undo it, and then our bytes can't be mixed in."""
        return bool(headers.find(self._headers, b"content-encoding"))

    def _may_spoil(self) -> bool:
        """Whether padding, and the head that comes with it, could reach a stranger's client."""
        if not self._audit.is_undecided:
            return False
        if self._head in (HeadKind.STREAM, HeadKind.DOCUMENT):
            return not self._has_own_type()
        # A request for lines need not ask for a stream, and says nothing of its client's format.
        return streams_in_lines(self._audit.dialect) and self.client_has is ClientHas.NOTHING

    def _is_padded_by_upstream(self) -> bool:
        """Gateways send white space before a slow reply, to keep their clients' timeouts off."""
        audit, terms = self._audit, self._terms
        if (
            terms.streamed
            or terms.may_stream
            or audit.framing
            or audit.blind
            or not self._held.size
        ):
            return False
        # Under another type, no SDK would raise.
        return self._head is not ERROR and b"json" in headers.find(self._headers, b"content-type")

    def _is_padded_document(self) -> bool:
        return self.client_has is ClientHas.PADDING and not self._terms.streamed

    def _overflow(self, cap: Ending) -> Commit | Stop:
        if self.client_has is ClientHas.PADDING and self._head is ERROR:
            return Stop(cap)  # an error page must not follow our padding
        return self._commit()  # the chance of a retry is worth less than the reply

    def _is_due_at_head(self) -> bool:
        return not self._terms.may_retry

    def _commit_if_due(self, events: list[Judged]) -> Commit | bytes:
        if self._is_padded_by_upstream():
            if self._terms.may_retry:
                return b""
            commit, self.client_has = self._commit(), ClientHas.WHITE_SPACE
            return commit
        if (doubted_from := self._events.doubted_from) is not None:
            # Content that is kept back is no reason to give up a retry, or an HTTP error.
            events = [event for event in events if event[1] <= doubted_from]
            if not has_output(events):
                return b""
        return self._commit() if self._is_due(self._audit, events) else b""


def _cause_of(result: AttemptResult) -> Cause:
    if result.outcome is Outcome.TRANSPORT_CLOSED:
        return Cause.CUT
    is_break = result.kind in (ResultKind.BROKEN, ResultKind.STOPPED)
    if result.outcome is Outcome.ERROR and result.accepted and not is_break:
        return Cause.REPORTED
    return Cause.RESET if result.outcome in (Outcome.ERROR, Outcome.TIMEOUT) else Cause.INVALID


class Hold(Guard):
    def _overflow(self, cap: Ending) -> Stop:
        return Stop(cap)

    def _is_due_at_head(self) -> bool:
        return False

    def _commit_if_due(self, events: list[Judged]) -> Commit | bytes:
        return self._commit() if self._audit.is_foreign and self._head is not ERROR else b""
