"""One try at one upstream. However it ends, it ends in exactly one record."""

import asyncio
from collections.abc import AsyncIterator
from dataclasses import replace
from time import monotonic
from typing import Protocol, cast

import httpx

from lastword.relay import headers
from lastword.relay.call import Call
from lastword.relay.pace import Pace
from lastword.relay.tap import Tap
from lastword.telemetry.metrics import Metrics
from lastword.telemetry.record import AttemptRecord, Fault
from lastword_auditor import FinishCause, Outcome, Report
from lastword_auditor.audit import Judged
from lastword_auditor.dialects.base import Kind

_HONEST_FAILURES = (Outcome.INCOMPLETE, Outcome.REFUSAL)


class Listener(Protocol):
    """Whoever an attempt is for. While it is awaited, the upstream is not read."""

    async def on_head(self, attempt: "Attempt") -> None: ...

    async def on_chunk(self, chunk: bytes, events: list[Judged]) -> None: ...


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
        self.tap = Tap(call.dialect, upstream.audit_options) if call.dialect else None
        self._pace = Pace(upstream.settings, call.ask.streamed)
        self._metrics = metrics

    @property
    def accepted(self) -> bool:
        return self.status is not None and 200 <= self.status < 300

    async def run(self, listener: Listener) -> None:
        """An upstream's failure is data, in the record. Only cancellation propagates."""
        in_flight = self._metrics.in_flight[self.call.upstream.name]
        if self.tap:
            in_flight.inc()
        try:
            async with asyncio.timeout(None) as scope:
                self._pace.watch(scope)
                await self._relay(listener)
        except TimeoutError:
            self._miss(self._pace.missed or "idle_timeout")
        except httpx.TimeoutException:
            self._miss("connect_timeout")
        except httpx.TransportError as error:
            self._break(error)
        finally:
            self._pace.stop()
            if self.tap:
                in_flight.dec()
            self.record = self._finish()

    async def _relay(self, listener: Listener) -> None:
        call, pace, tap = self.call, self._pace, self.tap
        if tap is None and not isinstance(call.body, httpx.ByteStream):
            call = replace(call, body=_PacedUpload(call.body, pace))
        response = await call.upstream.transport.handle_async_request(call.to_request())
        stream = cast(httpx.AsyncByteStream, response.stream)
        try:
            self._take_head(response)
            await listener.on_head(self)
            async for chunk in stream:
                pace.bytes_came()
                events = self._hear(tap, chunk) if tap else []
                pace.wait_for_client()
                await listener.on_chunk(chunk, events)
                pace.wait_for_upstream()
            self.cause = FinishCause.ITERATOR_END
        finally:
            pace.stop()
            await stream.aclose()

    def _take_head(self, response: httpx.Response) -> None:
        if not 200 <= response.status_code < 600:
            raise httpx.RemoteProtocolError(f"{response.status_code} is not a reply's status")
        call = self.call
        self.status = response.status_code
        self.headers = headers.to_client(response.headers.raw)
        self._pace.head_came()
        if self.tap and call.dialect:
            self.tap.expect(headers.find(self.headers, b"content-encoding"))
            if self.accepted:
                name = call.upstream.name
                self._metrics.admit(name, call.dialect.name, call.ask.model, call.source)

    def _hear(self, tap: Tap, chunk: bytes) -> list[Judged]:
        events = tap.hear(chunk)
        audit, pace = tap.audit, self._pace
        for kind, _, _ in events:
            if kind is not Kind.PING:
                pace.event_came(kind is Kind.CONTENT or audit.has_content)
        if events:
            pace.last_word(audit.claim is not None, audit.is_over)
        elif audit.body.decoder.in_event:
            pace.event_came(is_content=False)  # a large event that trickles in is progress too
        return events

    def _miss(self, deadline: str) -> None:
        self.failure = deadline
        if deadline != "client_timeout":
            self.cause = FinishCause.TIMEOUT

    def _break(self, error: httpx.TransportError) -> None:
        self.cause = FinishCause.TRANSPORT_ERROR
        if isinstance(error, httpx.ConnectError | httpx.ProxyError):
            # Only these are sure not to quote the request or the reply.
            self.failure, self.failure_details = "connect_error", str(error)[:200]
        else:
            self.failure = "connection_reset"

    def _finish(self) -> AttemptRecord:
        pace = self._pace
        report = self.tap.finish(self.cause, self.status) if self.tap else None
        if self.tap and self.tap.audit.tracker.receipt and self.accepted:
            report = None
        if report and report.outcome is Outcome.TIMEOUT:
            pace.bytes_came()
            pace.event_came(is_content=False)  # the stall itself was the longest gap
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
        )

    def _fault(self, report: Report) -> Fault:
        if report.successful or report.outcome in _HONEST_FAILURES:
            return Fault.NONE
        if self.status is not None and 400 <= self.status < 500:
            return Fault.UPSTREAM if self.status == 408 else Fault.CLIENT
        client_left = report.outcome is Outcome.CANCELLED and report.terminal_event is None
        return Fault.CLIENT if client_left else Fault.UPSTREAM


class _PacedUpload(httpx.AsyncByteStream):
    """An upload that is moving renews the first-byte deadline, however long it takes."""

    def __init__(self, body: httpx.AsyncByteStream, pace: Pace) -> None:
        self._body = body
        self._pace = pace

    async def __aiter__(self) -> AsyncIterator[bytes]:
        self._pace.wait_for_client()
        async for piece in self._body:
            self._pace.wait_for_upstream()
            yield piece
            self._pace.wait_for_client()
        self._pace.wait_for_upstream()
