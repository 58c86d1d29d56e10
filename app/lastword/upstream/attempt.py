"""One try at one upstream. This loop owns the upstream's socket and the clock."""

import asyncio
from collections.abc import AsyncIterable, AsyncIterator, Callable
from time import monotonic, time
from typing import cast

from lastword.net import headers
from lastword.net.budget import MemoryBudget
from lastword.net.compression import Inflater, UnknownEncodingError
from lastword.net.duplex import SWITCHING
from lastword.net.errors import drop_tracebacks
from lastword.net.timers import Interrupt
from lastword.net.transport.base import (
    ConnectError,
    ConnectTimeoutError,
    IncomingReply,
    ProxyRefusedError,
    PulledBody,
    PushedBody,
    RequestBody,
    ShortageError,
    SwitchedReply,
    TransportError,
)
from lastword.records.captures.recording import Recording
from lastword.records.metrics.registry import Metrics
from lastword.records.origin import Span
from lastword.upstream.aws.failures import SigningError, hint_at_signing
from lastword.upstream.call import Call, ReceiverStopped, ReplyReader
from lastword.upstream.own_troubles import note_own_trouble
from lastword.upstream.tap import Tap
from lastword_auditor.wire import (
    AttemptResult,
    Deadlines,
    Ending,
    Judged,
    NotRetried,
    Outcome,
    Report,
    Rescue,
    conclude,
    is_accepted,
    prompt_tokens,
)

SHORTEST_STALL_SECONDS = 0.5  # or any client could blame a provider, with a timeout of nothing
MID_ANSWER_SHARE = 0.4  # of `silence_threshold`: a model pauses less once it has begun
TIMED_OUT_SHARE = 0.8  # of the timeout that a client declares
_LEAVING = (Ending.CLIENT_LEFT, Ending.CLIENT_TIMEOUT)


class Attempt:
    # Once `run` has returned, or been cancelled.
    result: AttemptResult
    duration: float
    # The driver says.
    as_received: AttemptResult  # of the whole reply, if this one was joined to it
    not_retried: NotRetried | None = None
    rescue: Rescue | None = None
    shown_bytes = 0

    def __init__(
        self, call: Call, metrics: Metrics, capture_budget: MemoryBudget, parent: Span | None
    ) -> None:
        upstream, audit = call.upstream, call.new_audit()
        self.call = call
        self.span = _begin_span(parent, call) if parent else None
        self.headers: headers.Headers = []
        self.tap = Tap(audit) if audit else None
        self.audit = audit
        patience = call.declared_timeout if call.source == "relay" else 0
        timeouts, now = upstream.timeouts, monotonic()
        self.deadlines = Deadlines(timeouts, call.info.streamed, self.audit, now, patience)
        self.prompt_tokens = prompt_tokens(call.plain_body)  # now, as the body will be dropped
        self._metrics = metrics
        self._capture_budget = capture_budget
        self._status: int | None = None
        self._ending = Ending.CLIENT_LEFT  # unless something else ends it first
        self._details = ""
        self._interrupt = Interrupt()
        self._timer: asyncio.TimerHandle | None = None

    async def run(self, receiver: ReplyReader) -> AttemptResult:
        """An upstream's failure is data, in the result. Only cancellation propagates."""
        in_flight = self._metrics.in_flight(self.call.upstream.name)
        if self.tap:
            in_flight.inc(1)
        try:
            with self._interrupt:
                signature = await self._sign()
                self._watch_deadlines()
                reply = await self.call.send(self._upload(), signature)
                try:
                    if reply.status == SWITCHING and self.call.on_upgrade:
                        self._status, self.headers = SWITCHING, reply.headers
                        in_flight.inc(-1 if self.tap else 0)
                        self.tap = self.audit = None  # that was for a refusal
                        self._end_deadlines()
                        self._ending = await self.call.on_upgrade(cast(SwitchedReply, reply))
                    else:
                        await self._read(reply, receiver)
                        self._ending = Ending.END_OF_BODY
                finally:
                    self._interrupt.disarm()
                    await reply.aclose()
        except TimeoutError:
            pass  # `stop` has said why
        except ReceiverStopped as stopped:
            self._ending = stopped.ending
            drop_tracebacks(stopped)
        except SigningError as error:
            self._ending, self._details = Ending.SIGNING_FAILED, str(error)
        except TransportError as error:
            self._ending, self._details = _ending_of(error)
            drop_tracebacks(error)
            note_own_trouble(self._ending, self._details, self._metrics)
        finally:
            self._end_deadlines()
            if self.tap:
                in_flight.inc(-1)
            self.result = self.as_received = self._conclude()
            if self.tap and self.tap.recording and not self._is_evidence():
                self.tap.recording.close()
                self.tap.recording = None
        return self.result

    def stop(self, ending: Ending) -> None:
        """End it from outside, if it is running."""
        if self._interrupt.fire():
            self._ending = ending

    def result_by(self, tap: Tap, ending: Ending) -> AttemptResult:
        """Of a reply that it was the last part of."""
        report = tap.finish(ending.cause, self._status)
        return self._result(tap, report, ending, self.result.left_in_silence)

    async def _sign(self) -> headers.Headers:
        """Anew for each attempt, since a signature expires, and so do credentials."""
        call, signer = self.call, self.call.upstream.signer
        if signer is None or not call.on_server_key:
            return []
        assert isinstance(call.body, bytes), "generation is read whole"
        signature = await signer.sign(call.method, call.target, call.body)
        self.deadlines.listening_since = monotonic()  # that wait was not the upstream's
        return signature

    def _upload(self) -> RequestBody:
        body = self.call.body
        return body if isinstance(body, bytes) else _timed(body, self.deadlines)

    async def _read(self, reply: IncomingReply, receiver: ReplyReader) -> None:
        deadlines, tap = self.deadlines, self.tap
        body, hear = self._take_head(reply)

        def pass_on(chunk: bytes) -> bool:
            events = hear(chunk)
            deadlines.chunk_came(chunk, events, now := monotonic())
            if is_ready := receiver.on_chunk(chunk, events):
                deadlines.listening_since = now
            if tap and tap.audit.has_stopped:
                raise ReceiverStopped(Ending.REPETITION)
            return is_ready

        receiver.on_head(reply.status, self.headers)
        has_more = body.push_arrived(pass_on)  # so that it can share a packet with the head
        while has_more:
            if deadlines.listening_since is not None:  # on a socket, another lane may be the cause
                deadlines.wait_for_client(monotonic())
            await receiver.drain()
            deadlines.listening_since = monotonic()
            has_more = await body.push(pass_on)

    def _take_head(
        self, reply: IncomingReply
    ) -> tuple[PushedBody, Callable[[bytes], list[Judged]]]:
        """Gives the body, and what finds the events in each of its chunks."""
        call, tap = self.call, self.tap
        self._status = reply.status
        self.headers = headers.to_client(reply.headers)
        if self._status == 403 and call.is_client_signed:
            self.headers += hint_at_signing(call.upstream.name, self.headers)
        self.deadlines.head_came(monotonic())
        if tap is None:
            return reply, lambda chunk: []
        # A 4xx is about the request, and often quotes it.
        if call.upstream.settings.capture == "failures" and not 300 <= self._status < 500:
            limit = call.upstream.settings.max_capture_bytes
            tap.recording = Recording(limit, self._capture_budget, self.deadlines.started_at)
        if is_accepted(self._status):
            dialect = tap.audit.dialect.name
            self._metrics.admit(call.upstream.name, dialect, call.info.model, call.source)
        if not (encoding := headers.find(self.headers, b"content-encoding")):
            return reply, tap.hear
        try:
            inflater = Inflater(encoding)
        except UnknownEncodingError:
            tap.note_unknown_encoding()
            return reply, tap.hear
        if not call.inflates_reply:
            return PulledBody(tap.heard_ahead(reply, inflater)), tap.recall
        self.headers = headers.without(self.headers, b"content-encoding", b"content-length")
        return PulledBody(tap.inflated(reply, inflater)), tap.hear

    def _is_evidence(self) -> bool:
        result = self.result
        return (result.has_failed or result.left_in_silence) and result.report is not None

    def _watch_deadlines(self) -> None:
        ending, due = self.deadlines.next()
        if (left := due - monotonic()) <= 0:
            self.stop(ending)
        elif left >= (checks := self.call.upstream.deadline_checks).seconds:
            checks.begin(self._watch_deadlines)
        else:
            self._timer = asyncio.get_running_loop().call_later(left, self._watch_deadlines)

    def _end_deadlines(self) -> None:
        self.call.upstream.deadline_checks.end(self._watch_deadlines)
        if self._timer is not None:
            self._timer.cancel()

    def _conclude(self) -> AttemptResult:
        tap, now = self.tap, monotonic()
        if self.span:
            self.span.stop()
        report = tap.finish(self._ending.cause, self._status) if tap else None
        if report and report.outcome is Outcome.TIMEOUT:
            self.deadlines.stalled(now)
        self.duration = now - self.deadlines.started_at
        is_left = report is not None and report.terminal_event is None and self._ending in _LEAVING
        in_silence = is_left and self.deadlines.client_left(now, self._long_silence())
        return self._result(tap, report, self._ending, in_silence)

    def _result(
        self, tap: Tap | None, report: Report | None, ending: Ending, in_silence: bool
    ) -> AttemptResult:
        return conclude(
            tap.audit if tap else None,
            report,
            ending,
            self._status,
            self.headers,
            on_server_key=self.call.on_server_key,
            is_fallback=self.call.as_fallback is not None,
            now=time(),
            details=self._details,
            in_silence=in_silence,
        )

    def _long_silence(self) -> float:
        """A client that waits about as long as it said that it would has timed out."""
        timed_out = max(SHORTEST_STALL_SECONDS, TIMED_OUT_SHARE * self.call.declared_timeout)
        threshold = self.call.upstream.settings.silence_threshold
        if self.deadlines.first_content is not None:  # and httpx, for one, gives up after 5 s
            threshold *= MID_ANSWER_SHARE
        return min(threshold, timed_out)


def _ending_of(error: TransportError) -> tuple[Ending, str]:
    if isinstance(error, ConnectTimeoutError):
        return Ending.CONNECT_TIMEOUT, ""
    if isinstance(error, ShortageError):
        return Ending.OUT_OF_RESOURCES, str(error)
    if isinstance(error, ProxyRefusedError):
        return Ending.PROXY_REFUSED, str(error)
    if isinstance(error, ConnectError):
        return Ending.CONNECT_ERROR, str(error)[:200]
    return Ending.CONNECTION_RESET, ""  # its words may quote the reply


def _begin_span(parent: Span, call: Call) -> Span:
    url = call.upstream.url
    port = url.port or (443 if url.scheme == "https" else 80)
    about = {"http.request.method": call.method, "server.address": url.host}
    span = parent.child("CLIENT", {**about, "server.port": port})
    if not call.is_client_signed:  # or its signature may cover the header
        call.headers = span.propagate(call.headers)
    return span


async def _timed(body: AsyncIterable[bytes], deadlines: Deadlines) -> AsyncIterator[bytes]:
    """An upload that is moving renews the first-byte deadline, however long it takes."""
    deadlines.wait_for_client(monotonic())
    async for piece in body:
        deadlines.listening_since = monotonic()
        yield piece
        deadlines.wait_for_client(monotonic())
    deadlines.listening_since = monotonic()
