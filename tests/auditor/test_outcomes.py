"""The outcome table and its rules: the same situation ends the same way in every dialect."""

import json

import pytest

from lastword_auditor import Usage
from tests.auditor.streams import (
    ARGUMENTS,
    CHAT,
    CUT_ARGUMENTS,
    DONE,
    GEMINI,
    MESSAGES,
    RESPONSES,
    frame,
    judge,
    sse,
    verdict,
)

CAUSES = {
    "iterator_end": "transport_closed",
    "cancelled": "cancelled",
    "timeout": "timeout",
    "transport_error": "error",
}
BROKEN = b'data: {"half": "an ev\n\n'


def test_a_whole_answer(dialect, reply):
    report = judge(dialect, reply())
    assert (report.outcome, report.diagnostics, report.protocol_complete) == ("completed", (), True)
    assert (report.model, report.usage, report.error_type) == ("m", Usage(3, 5), None)
    assert (report.dialect, report.stop_reason) == (dialect.name, dialect.words.stop)


def test_an_empty_answer(dialect, reply):
    assert verdict(dialect, reply(text="")) == "completed empty_answer?"


@pytest.mark.parametrize("arguments", [ARGUMENTS, "", "  ", "null", '{"a": "}"}\n'])
@pytest.mark.parametrize("word", ["stop", "tool"])
def test_a_tool_call_however_its_stop_is_spelt(dialect, reply, word, arguments):
    assert verdict(dialect, reply(getattr(dialect.words, word), arguments)) == "tool_use"


@pytest.mark.parametrize("arguments", [None, ARGUMENTS, CUT_ARGUMENTS])
@pytest.mark.parametrize(("word", "outcome"), [("limit", "incomplete"), ("refusal", "refusal")])
def test_a_failure_beats_a_tool_call_and_its_faults(dialect, reply, word, outcome, arguments):
    reason = getattr(dialect.words, word)
    report = judge(dialect, reply(reason, arguments))
    assert (report.outcome, report.stop_reason) == (outcome, reason)


@pytest.mark.parametrize("build", [MESSAGES.stream, MESSAGES.whole])
@pytest.mark.parametrize("arguments", [None, ARGUMENTS])
def test_a_pause_beats_a_tool_call(build, arguments):
    assert verdict(MESSAGES, build("pause_turn", arguments)) == "paused"


@pytest.mark.parametrize("arguments", [CUT_ARGUMENTS, "{}{}", '{"a": NaN}', "{'a': 1}", "Oslo"])
@pytest.mark.parametrize(
    "build", [CHAT.stream, CHAT.whole, RESPONSES.stream, RESPONSES.whole, MESSAGES.stream]
)
def test_arguments_that_are_not_json(build, arguments):
    assert verdict(build.__self__, build(None, arguments)) == "invalid invalid_tool_arguments"


@pytest.mark.parametrize("build", [CHAT.stream, CHAT.whole, MESSAGES.stream, MESSAGES.whole])
def test_a_tool_stop_with_no_call(build):
    dialect = build.__self__
    assert verdict(dialect, build(dialect.words.tool)) == "invalid missing_tool_call"


@pytest.mark.parametrize("cause", CAUSES)
def test_with_no_last_word_the_cause_decides(dialect, cause):
    whole = json.dumps(dialect.whole()).encode()
    for body in (b"", dialect.stream()[:-1], sse(dialect.stream())[:-9], whole[:-1]):
        report = judge(dialect, body, cause=cause)
        assert (report.outcome, report.finish_cause) == (CAUSES[cause], cause)
        assert (report.protocol_complete, report.terminal_event) == (False, None)
        assert report.diagnostics[-1].code == "missing_terminal"


@pytest.mark.parametrize("cause", CAUSES)
def test_a_last_word_stands_whatever_the_connection_does(dialect, reply, cause):
    assert verdict(dialect, reply(), cause=cause) == "completed"
    assert verdict(dialect, reply(dialect.words.limit), cause=cause) == "incomplete"
    cut = [*dialect.stream(), b'data: {"us']
    assert verdict(dialect, cut, cause=cause) == "completed truncated_event?"


@pytest.mark.parametrize("status", [302, 400, 429, 529])
def test_an_http_failure(dialect, reply, status):
    report = judge(dialect, reply(), status=status)
    assert (report.outcome, report.error_type) == ("error", f"http_{status}")
    assert judge(dialect, dialect.error, status=status).error_type == "overloaded"


@pytest.mark.parametrize("cause", CAUSES)
@pytest.mark.parametrize("after", [0, 2, 99])
def test_an_error_anywhere_and_in_any_framing(dialect, after, cause):
    nested = {"error": {"code": "overloaded"}}
    framings = [
        dialect.error,
        nested,
        b"event: error\ndata: %s\n\n" % json.dumps(nested["error"]).encode(),
        b"error: %s\n\n" % json.dumps(nested["error"]).encode(),
        json.dumps(nested).encode(),
        json.dumps(nested, indent=2).encode() + b"\n",
    ]
    for error in framings:
        report = judge(dialect, [*dialect.stream()[:after], error], cause=cause)
        assert (report.outcome, report.error_type) == ("error", "overloaded"), error


def test_nothing_takes_an_error_back(dialect):
    *body, last = dialect.stream(dialect.words.refusal)
    assert judge(dialect, [*body, dialect.error, last]).outcome == "error"


@pytest.mark.parametrize("body", [b"<html>\n<p>Log in</p>\n</html>\n", b"OK", b'{"a": 1}', b"[1]"])
def test_a_200_that_is_no_reply(dialect, body):
    report = judge(dialect, body)
    assert (report.outcome, report.diagnostics[-1].code) == ("invalid", "unexpected_body")


@pytest.mark.parametrize("bad", [BROKEN, b"event: chunk\n" + BROKEN, b"data: what\n\n", [1], 7])
def test_an_undecodable_event_spoils_only_a_success(dialect, bad):
    def spoilt(reason=None):
        first, *rest = dialect.stream(reason)
        return [first, bad, *rest]

    assert verdict(dialect, spoilt()) == "invalid invalid_event"
    assert verdict(dialect, spoilt(dialect.words.limit)) == "incomplete invalid_event"
    assert verdict(dialect, spoilt(dialect.words.refusal)) == "refusal invalid_event"
    assert verdict(dialect, spoilt()[:-1]) == "transport_closed invalid_event missing_terminal"


@pytest.mark.parametrize(
    ("noise", "warning"),
    [
        (b": comment\n\n", ""),
        (b"event: ping\ndata: \n\n", ""),
        (b"event: keepalive\ndata: {}\n\n", ""),
        (b"id: 4\nretry: 10\nx-new: field\n\n\n", ""),
        (DONE, ""),
        ({"type": "novel", "index": "x"}, " unknown_event?"),
        (b"event: novel\ndata: plain words\n\n", " unknown_event?"),
        (b"some words\n\n", " stray_text?"),
    ],
)
def test_harmless_noise_between_any_events(dialect, noise, warning):
    events = [part for event in dialect.stream(None, ARGUMENTS) for part in (event, noise)]
    assert verdict(dialect, [noise, *events]) == "tool_use" + warning


def test_harmless_framing(dialect):
    events = [event | {"novel": [{"a": None}]} for event in dialect.stream()]
    body, expected = sse(events), judge(dialect, dialect.stream())
    unnamed = b"".join(b"data:%s\n\n" % json.dumps(event).encode() for event in events)
    crs = body.replace(b"\n", b"\r"), body.replace(b"\n", b"\r\n")
    for variant in (body, unnamed, *crs, b"\xef\xbb\xbf" + body, body[:-1], body[:-2]):
        assert judge(dialect, variant) == expected


def test_text_that_only_lenient_decoders_take(dialect):
    assert verdict(dialect, dialect.stream(text="\ud83d")) == "completed"
    assert verdict(dialect, sse(dialect.stream(text="@")).replace(b"@", b"\xf0\x9f")) == "completed"


def test_a_json_array_is_a_stream():
    events = GEMINI.stream(None, ARGUMENTS)
    assert judge(GEMINI, json.dumps(events, indent=2).encode()) == judge(GEMINI, events)
    assert judge(GEMINI, json.dumps(events[:-1]).encode()).outcome == "transport_closed"
    assert verdict(GEMINI, json.dumps([*events, GEMINI.error]).encode()) == "error"


def test_json_with_something_else_after_it(dialect):
    body = b"\n \n" + json.dumps(dialect.whole()).encode()
    assert verdict(dialect, body + b"\n") == "completed"
    assert verdict(dialect, body + b"<html>") == "invalid invalid_event"


def test_an_unknown_stop_reason_and_its_excuse(dialect, reply):
    assert verdict(dialect, reply("Fin")) == "incomplete unknown_stop_reason?"
    assert "stop_reasons" in judge(dialect, reply("Fin")).diagnostics[0].details
    for outcome in ("completed", "paused", "incomplete", "refusal", "error", "cancelled"):
        assert verdict(dialect, reply("Fin"), stop_reasons={"fIN": outcome}) == outcome
    assert (
        verdict(dialect, reply("Fin", ARGUMENTS), stop_reasons={"Fin": "completed"}) == "tool_use"
    )


@pytest.mark.parametrize(("arguments", "outcome"), [(None, "completed"), (ARGUMENTS, "tool_use")])
def test_done_is_a_last_word_only_when_trusted(dialect, arguments, outcome):
    events = dialect.stream(None, arguments)[:-1]
    report = judge(dialect, [*events, DONE])
    assert report.outcome == "transport_closed" and "trust_done" in report.diagnostics[0].details
    assert verdict(dialect, [*events, DONE], trust_done=True) == outcome
    assert judge(dialect, events, trust_done=True).outcome == "transport_closed"


def test_trust_done_hides_no_failure(dialect):
    def trusted(*events):
        return judge(dialect, [*events, DONE], trust_done=True)

    assert trusted(*dialect.stream(dialect.words.limit)).outcome == "incomplete"
    assert trusted(*dialect.stream()[:-1], dialect.error).outcome == "error"
    assert trusted(*dialect.stream()[:-1], BROKEN).outcome == "invalid"
    assert trusted().outcome == "transport_closed"
    assert "trust_done" not in trusted().diagnostics[0].details


def test_trust_done_takes_one_whole_document_but_not_a_run_of_chunks():
    whole = CHAT.whole()
    del whole["choices"][0]["finish_reason"]
    assert verdict(CHAT, json.dumps(whole).encode(), trust_done=True) == "completed"
    lines = b"".join(frame(event)[6:] for event in CHAT.stream()[:-1])
    assert verdict(CHAT, lines, trust_done=True) == "transport_closed missing_terminal"
