"""The SSE decoder's rules, and what the relay is told about each event."""

import json
import random
from itertools import accumulate

import pytest

from lastword_auditor import FinishCause
from lastword_auditor.audit import Audit
from lastword_auditor.dialects import DIALECTS
from lastword_auditor.dialects.base import Kind
from lastword_auditor.framing.body import BodyDecoder
from lastword_auditor.framing.sse import SseDecoder
from lastword_auditor.options import Options
from tests.auditor.streams import DONE, GEMINI, bytewise, frame, sse

BOM = b"\xef\xbb\xbf"
WHATWG = {
    "one space is dropped": (b"data:a\n\ndata:  b \n\n", [(b"", b"a"), (b"", b" b ")]),
    "lines are joined": (b"data: a\ndata\ndata: b:c\n\n", [(b"", b"a\n\nb:c")]),
    "empty data is an event": (b"data\n\ndata\ndata\n\n", [(b"", b""), (b"", b"\n")]),
    "no data is none": (b"event: a\n\ndata: b\n\n", [(b"", b"b")]),
    "the last name counts": (b"event: a\ndata: x\nevent: b\n\n", [(b"b", b"x")]),
    "a name lasts one event": (b"event: a\ndata: x\n\ndata: y\n\n", [(b"a", b"x"), (b"", b"y")]),
    "other fields": (b"data: a\n: c\nid: 1\nretry: 2\nData: z\ndata: b\n\n", [(b"", b"a\nb")]),
    "mixed line ends": (b"data: a\rdata: b\r\n\rdata: c\n\r\n", [(b"", b"a\nb"), (b"", b"c")]),
    "no other line ends": (
        b"data: a\xe2\x80\xa8\xc2\x85\x0b\x0c\x1cb\n\n",
        [(b"", b"a\xe2\x80\xa8\xc2\x85\x0b\x0c\x1cb")],
    ),
    "one leading BOM": (BOM + b"data: " + BOM + b"\n\n", [(b"", BOM)]),
}


@pytest.mark.parametrize(("body", "expected"), WHATWG.values(), ids=WHATWG)
def test_whatwg_rules(body, expected):
    halves = ([body[:at], b"", body[at:]] for at in range(len(body)))
    for chunks in (bytewise(body), *halves):
        decoder = BodyDecoder(1000)
        assert [found[:2] for chunk in chunks for found in decoder.feed(chunk)] == expected
        assert decoder.close() == []


def audit_of(dialect):
    return Audit(DIALECTS[dialect.name], Options())


KINDS = {
    "openai-chat": "PREAMBLE CONTENT LAST_WORD",
    "openai-responses": "PREAMBLE PREAMBLE PREAMBLE CONTENT CONTENT CONTENT CONTENT LAST_WORD",
    "anthropic-messages": "PREAMBLE PREAMBLE CONTENT PREAMBLE PREAMBLE LAST_WORD",
    "gemini": "CONTENT LAST_WORD",
}


@pytest.mark.parametrize("cut", [bytewise, lambda body: [body]], ids=["bytewise", "whole"])
def test_each_event_has_its_kind_and_its_end(dialect, cut):
    frames = [BOM + frame({"type": "ping"}), *map(frame, [*dialect.stream(), DONE, dialect.error])]
    audit = audit_of(dialect)
    judged = [event for chunk in cut(b"".join(frames)) for event in audit.feed(chunk)]
    assert " ".join(kind.name for kind, _, _ in judged) == f"PING {KINDS[dialect.name]} DONE ERROR"
    assert [end for _, end, _ in judged] == list(accumulate(map(len, frames)))


@pytest.mark.parametrize("name", ["ping", "keepalive"])
def test_a_ping_needs_no_event_name(dialect, name):
    ((kind, _, _),) = audit_of(dialect).feed(b'data: {"type": "%s"}\n\n' % name.encode())
    assert kind is Kind.PING


@pytest.mark.parametrize("newline", [b"\n", b"\r", b"\r\n"])
def test_settled_never_points_inside_an_event(newline):
    event, comment = (part.replace(b"\n", newline) for part in (b"event: a\ndata: b\n\n", b": c\n"))
    body = BodyDecoder(1000)
    for byte in bytewise(event[: -len(newline)]):
        body.feed(byte)
        assert (body.decoder.settled, body.decoder.in_event) == (0, True)
    for byte in bytewise(newline + comment):
        body.feed(byte)
    assert (body.decoder.settled, body.decoder.in_event) == (len(event + comment), False)


def test_an_array_element_ends_at_its_brace():
    first, second = (json.dumps(event).encode() for event in GEMINI.stream())
    audit = audit_of(GEMINI)
    judged = [
        event for byte in bytewise(b"[%s,\n%s]" % (first, second)) for event in audit.feed(byte)
    ]
    assert judged == [
        (Kind.CONTENT, 1 + len(first), first),
        (Kind.LAST_WORD, 3 + len(first + second), second),
    ]


def test_a_finish_reason_is_provisional_until_done(dialect):
    *events, last = dialect.stream()
    audit = audit_of(dialect)
    audit.feed(sse(events))
    assert (audit.claim, audit.is_over) == (None, False)
    audit.feed(frame(last))
    assert (audit.claim, audit.is_over) == ("completed", "type" in last)
    audit.feed(DONE)
    assert audit.is_over


def test_close_gives_the_unterminated_event_once(dialect):
    body, audit = sse(dialect.stream())[:-2], audit_of(dialect)
    audit.feed(body)
    assert [event[:2] for event in audit.close()] == [(Kind.LAST_WORD, len(body))]
    assert audit.close() == []


def test_giving_up_is_never_a_success(dialect):
    for events in ([], dialect.stream()):
        audit = audit_of(dialect)
        audit.feed(sse(events))
        audit.give_up("auditor_fault", "it raised")
        report = audit.finish(FinishCause.ITERATOR_END)
        assert (report.outcome, report.diagnostics[0].code) == ("invalid", "auditor_fault")


PIECES = [
    b"data: ",
    b"data:",
    b"event: ",
    b"x",
    b"\n",
    b"\n\n",
    b"\r",
    b"\r\n",
    b"\r\n\r\n",
    b"{",
    b": c",
]
PIECES += [b"data: a\n\n", b"event: e\r\ndata: b\r\n\r\n", b"event: e\ndata: b\n\n"]


@pytest.mark.parametrize("limit", [12, 1000])
def test_an_event_taken_whole_is_the_one_that_its_lines_give(limit):
    """Fed a byte at a time, no event is ever taken whole."""
    chance = random.Random(7)
    for _ in range(3000):
        body = b"".join(chance.choices(PIECES, k=chance.randint(1, 8)))
        whole, by_lines = SseDecoder(limit), SseDecoder(limit)
        expected = [frame for at in range(len(body)) for frame in by_lines.feed(body[at : at + 1])]
        frames = whole.feed(body) + whole.close()
        assert [f[:2] for f in frames] == [f[:2] for f in expected + by_lines.close()], body
        assert whole.settled == by_lines.settled, body
