"""A body's way through the auditor, `guard` and the harness.

An input is an endpoint, a reader, a choice of options, a way to cut, and the body.
"""

import json
from functools import partial

from lastword_auditor import FinishCause
from lastword_auditor.audit import Audit
from lastword_auditor.client_endings import Cause, Habits
from lastword_auditor.endpoints import ENDPOINTS
from lastword_auditor.findings import MAX_EVENT_TYPES
from lastword_auditor.options import Options
from lastword_auditor.report import ANSWERS
from lastword_auditor.requests import RequestInfo
from lastword_auditor.whole_events import WholeEvents
from lastword_harness.models.codecs import CODECS
from lastword_harness.models.codecs.base import WireRequest
from lastword_harness.models.reading import Reading
from tests.fuzz import aws, framing
from tests.fuzz.inputs import bodies, chunked, split
from tests.harness.replies import result_of

SETTINGS = 4  # the bytes before the body
# The library and agents take a reply in any form. A relayed client has asked for one.
READERS = ANY_FORM, STREAM, WHOLE = range(3)
OPTIONS = [
    Options(),
    Options(trust_done=True, stop_reasons={"eos": "completed"}),
    Options(strict=True, fail_on=["empty_answer"], tolerate=["duplicate_done"]),
    Options(max_open_units=1, max_diagnostics=1, max_argument_bytes=8),
    Options(max_events=6, max_event_bytes=300, max_diagnostics=0),
]
WORDS = [
    *framing.WORDS,
    b"[DONE]",
    b"null",
    b"NaN",
    b"1e999",
    b"\\ud83d",
    b'"error":',
    b"[]",
    b"{}",
]


def seeds(recorded=False):
    for index, (endpoint, streamed, body) in enumerate(bodies(recorded)):
        options = index // 3 % len(OPTIONS) if index % 3 == 0 else 0
        reader = ANY_FORM if index % 2 else STREAM if streamed else WHOLE
        settings = bytes([ENDPOINTS.index(endpoint), reader, options, index % 256])
        yield from (settings + form for form in aws.forms(body))


def endpoint_of(data):
    return ENDPOINTS[split(data, 1)[0] % len(ENDPOINTS)]


def new_audit(endpoint, reader, options):
    if reader == ANY_FORM:
        return Audit(endpoint.dialect, options)
    request = RequestInfo(None, reader == STREAM, resumes=endpoint.resumes, is_form_known=True)
    form, is_shared = endpoint.framing_for(request), endpoint.is_shared
    return Audit(
        endpoint.dialect, options, form, request, readable=(form,), may_be_foreign=is_shared
    )


def check(data):
    _, reader, options, cut, body = split(data, SETTINGS)
    options, body = OPTIONS[options % len(OPTIONS)], aws.sealed(body)
    start = partial(new_audit, endpoint_of(data), reader % len(READERS), options)
    report, reply = follow(start, options, [body])
    assert (report, reply) == follow(start, options, chunked(body, cut))
    assert report == follow(start, options, [body], is_read=False)[0], "a listener changed it"
    if report is None:
        return

    json.dumps(report.to_dict(), allow_nan=False, ensure_ascii=False).encode()
    assert len(report.diagnostics) <= options.max_diagnostics
    assert len(report.event_types) <= MAX_EVENT_TYPES + 1
    assert all(len(diagnostic.details) < 500 for diagnostic in report.diagnostics)
    if report.successful:
        assert report.protocol_complete
        assert report.event_count <= options.max_events
        assert all(diagnostic.severity == "warning" for diagnostic in report.diagnostics)


def follow(start, options, chunks, is_read=True):
    """The report and the harness's reply. A stranger's body has neither."""
    audit = start()
    guard, given, reading = WholeEvents(audit), b"", None
    if is_read and audit.dialect.name in CODECS:
        reading = Reading(audit, WireRequest(path="", body={}), None, None)
    for chunk in chunks:
        events = audit.feed(chunk)
        if audit.is_foreign:
            return None, None
        given += guard.take(chunk, events)
        if units := getattr(audit.tracker, "units", None):
            assert len(units.open) <= options.max_open_units
    assert given + guard.waiting == b"".join(chunks), "guard lost or changed bytes"
    assert guard.given == len(given)

    last = audit.close()
    report = audit.finish(FinishCause.ITERATOR_END, 200)
    if audit.is_foreign:
        return None, None
    if report.successful and not audit.blind:
        again = start()
        again.feed(given + guard.rest(next(reversed(last), None)))
        if again.findings.event_count <= options.max_events:
            assert again.finish(FinishCause.ITERATOR_END).successful, "guard spoilt an answer"
    elif report.outcome not in ANSWERS and audit.tracker.request.streamed:
        again = start()
        again.feed(given + guard.error("code", "It broke.", True, Cause.INVALID, Habits()).data)
        assert not again.finish(FinishCause.ITERATOR_END).successful, "guard's error is lost"
    return report, reading and assembled(reading, result_of(audit, report))


def assembled(reading, result):
    reply, deltas = reading.reply(result), reading.take_deltas()
    assert all(type(text) is str for _, text in deltas)
    assert reply.failure or result.report.outcome in ANSWERS
    assert not (reply.failure and reply.parts)
    for part in reply.parts:
        assert all(type(part[key]) is str for key in ("text", "id", "name") if key in part), part
    return reply.outcome, deltas
