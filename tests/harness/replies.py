"""Reads a reply's bytes as a model does, with no socket."""

import json

from lastword_auditor import FinishCause
from lastword_auditor.attempts.endings import Ending
from lastword_auditor.attempts.result import conclude
from lastword_auditor.audit import Audit
from lastword_auditor.dialects import DIALECTS
from lastword_auditor.options import Options
from lastword_auditor.requests import RequestInfo
from lastword_harness.content.messages import calls_of
from lastword_harness.models.codecs import CODECS
from lastword_harness.models.codecs.base import WireRequest
from lastword_harness.models.reading import Reading

CHAT, RESPONSES, MESSAGES, GEMINI = ALL = tuple(CODECS)
SOURCE = "provider.example/model"


def sse(events):
    return "".join(f"data: {json.dumps(event)}\n\n" for event in events).encode()


def read(dialect, body, prefix="", choices=None, max_values=None, **options):
    """The reply and its deltas. `body` is bytes, a list of events, or a whole unstreamed reply."""
    if not isinstance(body, bytes):
        body = sse(body) if isinstance(body, list) else json.dumps(body).encode()
    audit = Audit(DIALECTS[dialect], Options(**options), request=RequestInfo("m", True, choices))
    sent = WireRequest(path="", body={}, source=SOURCE, prefix=prefix)
    reading = Reading(audit, sent, choices, max_values)
    audit.feed(body)
    result = result_of(audit, audit.finish(FinishCause.ITERATOR_END, 200))
    return reading.reply(result), reading.take_deltas()


def result_of(audit, report):
    return conclude(audit, report, Ending.END_OF_BODY, 200, [], on_server_key=True, now=0)


def calls(reply):
    return [(call["id"], call["name"], call["input"]) for call in calls_of(reply.parts)]


def shown(deltas, kind):
    return "".join(text for of, text in deltas if of == kind)
