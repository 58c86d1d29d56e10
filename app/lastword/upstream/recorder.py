"""Builds the one record of a relayed request, or of an agent's round."""

import time
from collections.abc import Sequence
from datetime import UTC, datetime

from msgspec.structs import replace

from lastword.net.headers import provider_request_id
from lastword.records.captures.capture import Capture, End, Head, Terms
from lastword.records.captures.recording import Evidence, secrets_in, shown_headers
from lastword.records.labels import without_account
from lastword.records.origin import Origin
from lastword.records.record import AttemptRecord, Record, new_id, rounded
from lastword.settings.schema import UNMENDED_MODES
from lastword.upstream.attempt import Attempt
from lastword_auditor.wire import (
    ANSWERS,
    AttemptResult,
    Blame,
    Ending,
    Endpoint,
    NotRetried,
    Outcome,
    RequestInfo,
    Rescue,
    billed_tokens,
    could_be_tried,
)

MAX_RECORDED_PATH = 300
_IN_VAIN = (NotRetried.RETRIES_USED, NotRetried.HAS_EFFECTS, NotRetried.OVER_BUDGET)


class Recorder:
    def __init__(
        self, source: str, caller: str | None, origin: Origin, method: str, path: bytes
    ) -> None:
        self._started_at, self._started = time.time(), time.monotonic()
        self.id = new_id(self._started_at)
        self._source = source
        self._caller = caller
        self._origin = origin
        self._method = method
        self._path = path

    def record(
        self,
        attempts: Sequence[Attempt],
        *,
        upstream: str | None,
        endpoint: Endpoint | None,
        info: RequestInfo,
        mode: str | None,
        status: int | None,
        outcome: Outcome | None,
        error_type: str | None,
        is_stream: bool = False,
        delivered: int = -1,
    ) -> Record:
        """`status`, `outcome` and `error_type` are what the client or the agent got.

        `is_stream` counts where the call turns out to have no dialect. `delivered` is the attempt
        that the client got.
        """
        if span := self._origin.span:
            span.stop()
        records = _records_of(attempts)
        last = attempts[delivered].as_received if attempts else None
        audit = attempts[delivered].audit if attempts else None
        if info.is_foreign or (audit and audit.is_foreign and last and last.report is None):
            endpoint = None
        blame = _blame(last, outcome, status, error_type)
        is_lost = last is not None and _is_lost(last, outcome, blame)
        return Record(
            id=self.id,
            time=datetime.fromtimestamp(self._started_at, UTC),
            source=self._source,
            upstream=upstream,
            caller=self._caller,
            client=self._origin.client,
            trace_id=self._origin.trace_id,
            span=span,
            method=self._method,
            path=self._path[:MAX_RECORDED_PATH].decode("latin-1"),
            mode=mode if endpoint else None,
            dialect=endpoint.dialect.name if endpoint else None,
            model=without_account(info.model) or (records[-1].model if records else None),
            streamed=info.streamed if endpoint else is_stream,
            status=status,
            outcome=outcome if endpoint else None,
            error_type=error_type,
            duration_seconds=rounded(time.monotonic() - self._started),
            attempts=records,
            blame=blame,
            delivered=delivered,
            received=last,
            not_retried=attempts[delivered].not_retried if attempts else None,
            evidence=self._evidence(attempts),
            is_lost=is_lost,
            rescuable=is_lost and mode in UNMENDED_MODES and _is_rescuable(attempts[delivered]),
        )

    def _evidence(self, attempts: Sequence[Attempt]) -> Sequence[Evidence]:
        return [
            _take_evidence(attempt, self.id, number, self._started_at)
            for number, attempt in enumerate(attempts, 1)
            if attempt.tap and attempt.tap.recording
        ]


def _blame(
    last: AttemptResult | None, outcome: Outcome | None, status: int | None, error_type: str | None
) -> Blame:
    """The last result's, but for what happened outside any attempt."""
    if last and outcome in ANSWERS and error_type is None:
        return last.blame
    if error_type in (Ending.SHUTDOWN, Ending.UNAUDITED_STREAM):
        return Blame.LASTWORD
    if last is None:
        return Blame.LASTWORD if status and status >= 500 else Blame.CALLER
    if last.blame is not Blame.NOBODY:
        return last.blame
    if outcome is Outcome.INVALID:  # the audit passed it, but an agent could not use it
        return Blame.PROVIDER
    return Blame.CALLER if outcome is Outcome.CANCELLED else Blame.NOBODY


def _is_lost(last: AttemptResult, outcome: Outcome | None, blame: Blame) -> bool:
    if last.blame is Blame.NOBODY:
        return blame is Blame.PROVIDER
    # The outcomes differ if the client left while it waited for a retry.
    return last.loses_answer and last.outcome is outcome


def _is_rescuable(attempt: Attempt) -> bool:
    is_bound = attempt.call.on_upgrade or attempt.call.needs_socket
    if attempt.audit is None or attempt.not_retried in _IN_VAIN or is_bound:
        return False
    has_prefill = bool(attempt.call.upstream.settings.continuation)
    return could_be_tried(attempt.audit, attempt.result, has_prefill)


def _records_of(attempts: Sequence[Attempt]) -> tuple[AttemptRecord, ...]:
    """A generation that was reconnected is billed once, by the usage at its end."""
    records = tuple(map(_record_of, attempts))
    if records and (last := records[-1]).rescue is Rescue.RECONNECT and not last.estimated:
        for record in reversed(records[:-1] if last.tokens else ()):
            record.tokens, record.estimated = None, False
            if record.rescue is not Rescue.RECONNECT:
                break
    return records


def _record_of(attempt: Attempt) -> AttemptRecord:
    call, result, report = attempt.call, attempt.result, attempt.result.report
    tokens, is_estimate = None, False
    if attempt.audit is not None:
        tokens, is_estimate = billed_tokens(attempt.audit, result, attempt.prompt_tokens)
    return AttemptRecord(
        upstream=call.upstream.name,
        model=without_account(call.info.model or (report.model if report else None)),
        status=result.status,
        request_id=provider_request_id(attempt.headers),
        report=report,
        kind=result.kind,
        error_type=result.error_type,
        blame=result.blame,
        first_content_seconds=attempt.deadlines.first_content,
        longest_gap_seconds=attempt.deadlines.longest_gap if call.info.streamed else None,
        duration_seconds=rounded(attempt.duration),
        left_in_silence=result.left_in_silence,
        tokens=tokens,
        estimated=is_estimate,
        rescue=attempt.rescue,
        shown_bytes=attempt.shown_bytes,
        prices=call.upstream.prices,
        asked_model=call.info.model,
        span=attempt.span,
        started_at=attempt.deadlines.started_at,
    )


def _take_evidence(attempt: Attempt, stream: str, number: int, began: float) -> Evidence:
    """The capture of an attempt that broke.

    Once for each attempt, since it gives the recording's memory back.
    """
    call, result, tap = attempt.call, attempt.result, attempt.tap
    assert tap and tap.recording and call.endpoint and result.report and result.status
    recording = tap.recording
    secrets = secrets_in(call.headers, call.query)
    head = Head(
        lastword_capture=1,
        stream=stream,
        attempt=number,
        time=datetime.fromtimestamp(began, UTC),
        upstream=call.upstream.name,
        terms=Terms(
            dialect=call.endpoint.dialect.name,
            framing=call.endpoint.framing.name,
            request=replace(call.info, model=without_account(call.info.model)),
            options=call.upstream.audit_options,
            is_for_sdk=call.is_for_sdk,
            stops_at_loop=call.stops_at_loop,
        ),
        at=recording.head_at,
        status=result.status,
        headers=shown_headers(attempt.headers, secrets),
        left_out_bytes=recording.left_out,
    )
    end = End(
        at=rounded(attempt.duration),
        ending=result.ending,
        outcome=result.report.outcome,
        bad_encoding=tap.has_bad_encoding,
    )
    return Evidence(recording.size, Capture(head, recording.close(), end), secrets)
