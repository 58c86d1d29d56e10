"""What holds for any reply."""

import copy
import json
from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.auditor.streams import ARGUMENTS, DONE, fed, numbered, pushed, sse

ODD_VALUES = [None, True, -1, 1.5, 10**30, "", "x", "\ud800", [], [None], [[]], {}, {"type": {}}]
ODD_BYTES = [
    b"\r",
    b"\n",
    b"\n\n",
    b"\r\n",
    b"{",
    b"}",
    b"]",
    b'"',
    b"\\",
    b"\xff",
    b"error:",
    DONE,
]


def bodies(dialect):
    events = dialect.stream(None, ARGUMENTS)
    whole = json.dumps(dialect.whole(None, ARGUMENTS), indent=1).encode()
    return [sse(events), sse(events).replace(b"\n", b"\r\n"), json.dumps(events).encode(), whole]


@st.composite
def damaged(draw, dialect):
    """A sound body, with bytes replaced or events drawn in any order."""
    events = st.lists(st.sampled_from([*dialect.stream(None, ARGUMENTS), dialect.error, DONE]))
    body = draw(st.sampled_from(bodies(dialect)) | events.map(sse))
    for _ in range(draw(st.integers(0, 3))):
        at = draw(st.integers(0, len(body)))
        patch = draw(st.sampled_from(ODD_BYTES) | st.binary(max_size=4))
        body = body[:at] + patch + body[at + draw(st.integers(0, 30)) :]
    return body


def test_no_cut_before_the_last_word_is_successful(dialect):
    for body in bodies(dialect):
        last_byte = body.rindex(b"}")
        assert fed(dialect, [body[: last_byte + 1]]).outcome == "tool_use"
        for at in range(last_byte + 1):
            assert fed(dialect, [body[:at]], trust_done=True).outcome == "transport_closed", at


@given(data=st.data(), text=st.text(), cause=st.sampled_from(["iterator_end", "timeout"]))
def test_no_text_can_pass_for_a_last_word(dialect, data, text, cause):
    body = sse(dialect.stream(text=text + sse([*dialect.stream(), DONE]).decode()))
    at = data.draw(st.integers(0, body.rindex(b"}")))
    assert not fed(dialect, [body[:at]], cause, trust_done=True).successful


@settings(max_examples=150)
@given(data=st.data(), limit=st.sampled_from([150, 10_000]))
def test_chunking_never_changes_the_report(dialect, data, limit):
    body = data.draw(damaged(dialect))
    size = data.draw(st.integers(1, 40))
    cuts = data.draw(st.lists(st.integers(0, len(body))) | st.just(range(0, len(body), size)))
    chunks = [body[start:end] for start, end in pairwise([0, *sorted(cuts), len(body)])]
    report = fed(dialect, [body], max_event_bytes=limit)
    assert fed(dialect, chunks, max_event_bytes=limit) == report


@given(data=st.data(), room=st.integers(0, 2))
def test_max_diagnostics_never_changes_the_verdict(dialect, data, room):
    body = data.draw(damaged(dialect))
    full, short = (fed(dialect, [body], max_diagnostics=n) for n in (10_000, room))
    assert (short.outcome, short.protocol_complete) == (full.outcome, full.protocol_complete)
    assert short.diagnostics == full.diagnostics[:room]
    assert short.dropped_diagnostics == len(full.diagnostics[room:])


def mutations(value):
    """Copies of a JSON value, each with one field or element replaced."""
    keys = value if isinstance(value, dict) else range(len(value)) if type(value) is list else ()
    for key in keys:
        for replacement in (*ODD_VALUES, *mutations(value[key])):
            changed = copy.copy(value)
            changed[key] = replacement
            yield changed


def test_any_field_may_have_any_type(dialect, reply):
    answer = reply(dialect.words.limit, ARGUMENTS)
    events = numbered([*answer, dialect.error] if isinstance(answer, list) else [answer])
    for changed in mutations(events):
        body = b"".join(b"data: %s\n\n" % json.dumps(event).encode() for event in changed)
        report = fed(dialect, [body])
        assert json.dumps(report.to_dict(), ensure_ascii=False).encode()
        if not any(isinstance(event, str) for event in changed):
            assert pushed(dialect, changed).outcome == report.outcome


@pytest.mark.parametrize("field", [b'"error": {"code": %s}', b'"object": "response", "status": %s'])
def test_nesting_of_any_depth_is_judged(dialect, field):
    for depth in (*range(850, 1001), 20_000):
        event = b"{%s}" % (field % (b"[" * depth + b"]" * depth))
        assert not fed(dialect, [b"data: %s\n\n" % event]).successful
