"""One try at one upstream. However it ends, it ends in exactly one record."""

import asyncio
from collections.abc import AsyncIterable, AsyncIterator, Awaitable
from contextlib import suppress
from dataclasses import replace
from time import monotonic
from typing import Protocol, cast

import httpx

from lastword.compression import CorruptBodyError, Inflater, UnknownEncodingError
from lastword.relay import headers
from lastword.relay.call import Call
from lastword.relay.interrupts import Interrupt
from lastword.relay.pace import Pace
from lastword.relay.tap import Tap
from lastword.telemetry.metrics import Metrics
from lastword.telemetry.record import AttemptRecord, Fault
from lastword.transport.reply import Reply
from lastword_auditor import FinishCause, Outcome, Report
from lastword_auditor.audit import Judged
from lastword_auditor.dialects.provider_errors import ProviderError
from lastword_auditor.report import ANSWERS

_NOTHING_SENT = ("connect_error", "connect_timeout")


class Listener(Protocol):
    """Whoever an attempt is for. While it is awaited, the upstream is not read."""

    def on_head(self) -> Awaitable[None]: ...

    def on_chunk(self, chunk: bytes, events: list[Judged]) -> Awaitable[None] | None:
        """None if it is done already. It may be called outside any task."""


class Stopped(Exception):
    """A listener ends the attempt, for a reason of Lastword's own."""


class Attempt:
    record: AttemptRecord  # once `run` has returned, or been cancelled

    def __init__(self, call: Call, metrics: Metrics) -> None:
        upstream = call.upstream
        self.call = call
        self.status: int | None = None
        self.headers: headers.Headers = []
        self.cause = FinishCause.CANCELLED
        self.failure: str | None = None  # the connection's, as an error type
        self.failure_details = ""
        self.was_stopped = False  # by Lastword, for a reason of its own
        self.tap = Tap(call.dialect, upstream.audit_options) if call.dialect else None
        audit = self.tap.audit if self.tap else None
        self._pace = Pace(upstream.settings, call.ask.streamed, audit)
        self._metrics = metrics
        self._interrupt = Interrupt()

    @property
    def accepted(self) -> bool:
        return self.status is not None and 200 <= self.status < 300

    @property
    def was_sent(self) -> bool:
        return self.failure not in _NOTHING_SENT

    @property
    def provider_error(self) -> ProviderError:
        return self.tap.audit.tracker.error if self.tap else ProviderError()

    @property
    def is_beyond_judging(self) -> bool:
        """The auditor fell short, so its verdict says nothing against the upstream."""
        if self.tap is None or not self.accepted:
            return False
        audit, report = self.tap.audit, self.record.report
        unsure = audit.blind or (report is not None and report.outcome is Outcome.INVALID)
        return (
            unsure
            and audit.findings.limited
            and not (audit.findings.broken or audit.tracker.failed)
        )

    @property
    def is_answer(self) -> bool:
        """It gave the provider's honest words, or something that there is no ground to doubt."""
        report = self.record.report
        if report is None or self.is_beyond_judging:
            had_last_word = report is not None and report.terminal_event is not None
            return self.accepted and (had_last_word or self.cause is FinishCause.ITERATOR_END)
        return report.outcome in ANSWERS

    async def run(self, listener: Listener) -> None:
        """An upstream's failure is data, in the record. Only cancellation propagates."""
        pace, tap = self._pace, self.tap

        def pass_on(chunk: bytes) -> Awaitable[None] | None:
            events = tap.hear(chunk) if tap else []
            pace.chunk_came(chunk, events)
            if (waiting := listener.on_chunk(chunk, events)) is None:
                pace.listening_since = monotonic()
            return waiting

        in_flight = self._metrics.in_flight[self.call.upstream.name]
        if tap:
            in_flight.inc()
        try:
            with self._interrupt:
                pace.watch(self._miss)
                response = await self._send()
                stream = cast(httpx.AsyncByteStream, response.stream)
                try:
                    chunks = self._take_head(response, stream)
                    await listener.on_head()
                    pace.listening_since = monotonic()
                    if isinstance(chunks, Reply):
                        chunks.shortcut = pass_on
                    async for item in chunks:
                        if waiting := pass_on(item) if isinstance(item, bytes) else item:
                            await waiting
                            pace.listening_since = monotonic()
                    self.cause = FinishCause.ITERATOR_END
                finally:
                    self._interrupt.disarm()
                    await stream.aclose()
        except TimeoutError:
            pass  # whoever cut it short has said why
        except Stopped as reason:
            self._note_stop(str(reason))
        except httpx.TransportError as error:
            self._break(error)
        finally:
            pace.stop()
            if tap:
                in_flight.dec()
            self.record = self._finish()

    def stop(self, reason: str) -> None:
        """End it from outside, if it is running."""
        if self._interrupt.fire():
            self._note_stop(reason)

    def _send(self) -> Awaitable[httpx.Response]:
        call = self.call
        if not isinstance(call.body, httpx.ByteStream):
            call = replace(call, body=_PacedUpload(call.body, self._pace))
        return call.upstream.transport.handle_async_request(call.to_request())

    def _take_head(
        self, response: httpx.Response, stream: AsyncIterable[bytes]
    ) -> AsyncIterable[bytes]:
        if not 200 <= response.status_code < 600:
            raise httpx.RemoteProtocolError(f"{response.status_code} is not a reply's status")
        call, tap = self.call, self.tap
        self.status = response.status_code
        self.headers = headers.to_client(response.headers.raw)
        self._pace.head_came()
        if tap is None or call.dialect is None:
            return stream
        if self.accepted:
            self._metrics.admit(call.upstream.name, call.dialect.name, call.ask.model, call.source)
        encoding = headers.find(self.headers, b"content-encoding")
        if encoding and call.inflates_reply:
            with suppress(UnknownEncodingError):
                inflater = Inflater(encoding)
                self.headers = headers.without(self.headers, b"content-encoding", b"content-length")
                return _inflated(stream, inflater, tap)
        tap.expect(encoding)
        return stream

    # The ways to end

    def _miss(self, deadline: str) -> None:
        if self._interrupt.fire():
            self.failure = deadline
            if deadline != "client_timeout":
                self.cause = FinishCause.TIMEOUT

    def _note_stop(self, reason: str) -> None:
        self.cause, self.failure, self.was_stopped = FinishCause.TRANSPORT_ERROR, reason, True

    def _break(self, error: httpx.TransportError) -> None:
        self.cause, self.failure = FinishCause.TRANSPORT_ERROR, "connection_reset"
        if isinstance(error, httpx.TimeoutException):
            self.cause, self.failure = FinishCause.TIMEOUT, "connect_timeout"
        elif isinstance(error, httpx.ConnectError | httpx.ProxyError):
            # Only these are sure not to quote the request or the reply.
            self.failure, self.failure_details = "connect_error", str(error)[:200]

    def _finish(self) -> AttemptRecord:
        pace = self._pace
        report = self.tap.finish(self.cause, self.status) if self.tap else None
        if self.tap and self.tap.audit.tracker.receipt and self.accepted:
            report = None
        if report and report.outcome is Outcome.TIMEOUT:
            pace.stalled()
        had_last_word = report is not None and report.terminal_event is not None
        return AttemptRecord(
            upstream=self.call.upstream.name,
            model=self.call.ask.model or (report.model if report else None),
            status=self.status,
            request_id=headers.provider_request_id(self.headers),
            report=report,
            error_type=(report.error_type if report else None)
            or (None if had_last_word else self.failure),
            fault=self._fault(report) if report else None,
            first_content_seconds=pace.first_content,
            longest_gap_seconds=pace.longest_gap if self.call.ask.streamed else None,
            duration_seconds=monotonic() - pace.started_at,
            is_clients_own=self.accepted and self._is_about_the_client(self.provider_error),
        )

    def _is_about_the_client(self, error: ProviderError) -> bool:
        about_key = error.quota_spent or error.rate_limited
        return error.bad_request or (about_key and not self.call.on_server_key)

    def _fault(self, report: Report) -> Fault:
        if report.outcome in ANSWERS:
            return Fault.NONE
        if self.status is not None and 400 <= self.status < 500:
            about_our_key = self.call.on_server_key and self.status in (401, 429)
            return Fault.UPSTREAM if self.status == 408 or about_our_key else Fault.CLIENT
        client_left = report.outcome is Outcome.CANCELLED and report.terminal_event is None
        return Fault.CLIENT if client_left else Fault.UPSTREAM


async def _inflated(
    stream: AsyncIterable[bytes], inflater: Inflater, tap: Tap
) -> AsyncIterator[bytes]:
    try:
        async for chunk in stream:
            for piece in inflater.inflate(chunk):
                yield piece
                await asyncio.sleep(0)  # a few bytes can stand for a long time's work
    except CorruptBodyError:
        tap.reject_encoding()


class _PacedUpload(httpx.AsyncByteStream):
    """An upload that is moving renews the first-byte deadline, however long it takes."""

    def __init__(self, body: httpx.AsyncByteStream, pace: Pace) -> None:
        self._body = body
        self._pace = pace

    async def __aiter__(self) -> AsyncIterator[bytes]:
        self._pace.wait_for_client()
        async for piece in self._body:
            self._pace.listening_since = monotonic()
            yield piece
            self._pace.wait_for_client()
        self._pace.listening_since = monotonic()
