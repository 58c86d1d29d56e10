"""What the library promises its callers."""

import copy
import dataclasses
import json
import pickle
import re
from pathlib import Path

import pytest

import lastword_auditor
from lastword_auditor import (
    AuditorError,
    BrokenStreamError,
    Report,
    StreamAuditor,
    audit_async_stream,
    audit_stream,
    ensure_whole,
)
from lastword_auditor.options import CODES
from tests.auditor.streams import ARGUMENTS, CHAT, MESSAGES, fed, judge, sse

ROOT = Path(__file__).parents[2]


def test_the_public_names():
    assert " ".join(lastword_auditor.__all__) == (
        "AuditorError BrokenStreamError Diagnostic FinishCause Outcome Report StreamAuditor Tokens "
        "Usage audit_async_stream audit_stream ensure_whole"
    )
    assert all(hasattr(lastword_auditor, name) for name in lastword_auditor.__all__)


@pytest.fixture
def report():
    return judge(MESSAGES, [*MESSAGES.stream(), MESSAGES.stop])


def test_the_report_as_json(report):
    assert json.loads(json.dumps(report.to_dict())) == {
        "dialect": "anthropic-messages",
        "outcome": "invalid",
        "successful": False,
        "protocol_complete": False,
        "stop_reason": "end_turn",
        "terminal_event": "message_stop",
        "finish_cause": "iterator_end",
        "event_count": 7,
        "event_types": {event["type"]: 1 for event in MESSAGES.stream()} | {"message_stop": 2},
        "diagnostics": [
            {
                "severity": "error",
                "code": "duplicate_terminal",
                "index": 6,
                "event_type": "message_stop",
                "details": "it came after message_stop "
                '(tolerate = ["duplicate_terminal"] would accept this)',
            }
        ],
        "dropped_diagnostics": 0,
        "model": "m",
        "usage": {
            "input_tokens": 3,
            "output_tokens": 5,
            "cache_read_tokens": None,
            "cache_write_tokens": None,
            "reasoning_tokens": None,
        },
        "error_type": None,
        "tokens": {"input": 3, "output": 5}
        | dict.fromkeys(("cache_read", "cache_write", "cache_write_1h", "reasoning"), 0),
    }


def test_a_report_is_an_immutable_value(report):
    for part in (report, report.usage, report.diagnostics[0]):
        with pytest.raises(AttributeError):
            setattr(part, dataclasses.fields(part)[0].name, None)
    with pytest.raises(TypeError):
        report.event_types["ping"] = 1
    with pytest.raises(TypeError):
        report.event_types.clear()
    assert len({report, copy.deepcopy(report), pickle.loads(pickle.dumps(report))}) == 1


def planted(value, secret, spared):
    """Copies of a JSON value, each with the secret in one more place."""
    if isinstance(value, dict):
        yield value | {secret: secret}
        for key in value.keys() - spared:
            yield from (value | {key: new} for new in planted(value[key], secret, spared))
    elif isinstance(value, list):
        for at, item in enumerate(value):
            yield from (
                [*value[:at], new, *value[at + 1 :]] for new in planted(item, secret, spared)
            )
    yield from (secret, [secret], {secret: secret})


NAMES = {"type", "code", "status", "reason", "finish_reason", "finishReason", "stop_reason"}


@pytest.mark.parametrize(("secret", "spared"), [("say hunter2", set()), ("hunter2", NAMES)])
def test_a_report_holds_no_content(dialect, reply, secret, spared):
    """Only the model's name is kept as it came, and the provider's one-word names for things."""
    answer = reply(dialect.words.limit, ARGUMENTS + secret, secret)
    events = [*answer, dialect.error] if isinstance(answer, list) else [answer, dialect.error]
    for changed in planted(events, secret, spared | {"model", "modelVersion"}):
        assert "hunter2" not in repr(fed(dialect, [sse(changed)]))
    for body in (b"%s", b"data: %s\n\n", b"error: %s\n\n", b"event: error\ndata: %s\n\n"):
        assert "hunter2" not in repr(fed(dialect, [body % secret.encode()]))


@pytest.mark.parametrize(
    "options",
    [
        {"dialect": "openai"},
        {"dialect": []},
        {"max_events": 0},
        {"max_events": True},
        {"max_open_units": "3"},
        {"max_diagnostics": -1},
        {"max_event_bytes": 1.5},
        {"max_argument_bytes": None},
        {"trust_done": "no"},
        {"stop_reasons": ["eos"]},
        {"strict": 1},
        {"fail_on": "repetition"},
        {"fail_on": [["repetition"]]},
        {"tolerate": ["missing_terminal"]},
        {"tolerate": ["max_events"]},
        {"tolerate": ["stray_text"], "fail_on": ["stray_text"]},
        {"streamed": "yes"},
        {"choices": 0},
        {"token_limit": True},
        {"offers_tools": []},
        {"resumes": 1},
        {"stop_reasons": {1: "completed"}},
        {"stop_reasons": {"eos": "timeout"}},
    ],
    ids=str,
)
def test_a_bad_option_is_named(options):
    with pytest.raises(AuditorError, match=next(iter(options))) as raised:
        StreamAuditor(**{"dialect": "gemini"} | options)
    assert raised.value.code == pickle.loads(pickle.dumps(raised.value)).code == "invalid_options"


@pytest.mark.parametrize(
    "misuse",
    [
        lambda auditor: auditor.feed("data: x"),
        lambda auditor: auditor.push(b"data: x"),
        lambda auditor: auditor.push(object()),
        lambda auditor: auditor.finish("eof"),
        lambda auditor: auditor.finish([]),
        lambda auditor: auditor.finish(status="200"),
    ],
)
def test_a_bad_argument_does_not_spoil_the_auditor(misuse):
    first, *rest = CHAT.stream()
    auditor = StreamAuditor(CHAT.name).push(first)
    with pytest.raises(AuditorError) as raised:
        misuse(auditor)
    assert raised.value.code == "invalid_options"
    assert auditor.feed(memoryview(sse(rest))).finish() == judge(CHAT, CHAT.stream())


@pytest.mark.parametrize(("method", "value"), [("push", {}), ("feed", b""), ("finish", "timeout")])
def test_a_finished_auditor_takes_nothing(method, value):
    auditor = StreamAuditor("gemini")
    auditor.finish()
    with pytest.raises(AuditorError) as raised:
        getattr(auditor, method)(value)
    assert raised.value.code == "already_finished"


async def later(items):
    for item in items:
        yield item


async def test_one_call_takes_events_bytes_or_a_whole_reply(dialect):
    events, expected = dialect.stream(), judge(dialect, dialect.stream())
    for stream in (events, iter(events), [sse(events)], sse(events)):
        assert audit_stream(stream, dialect.name) == expected
    assert events == dialect.stream()
    assert await audit_async_stream(later(events), dialect.name) == expected
    assert audit_stream(dialect.whole(), dialect.name).outcome == "completed"
    assert audit_stream(events, dialect.name, max_events=1).outcome == "invalid"


async def test_the_wrong_kind_of_stream_is_refused_at_once():
    with pytest.raises(AuditorError, match="audit_async_stream"):
        audit_stream(later([]), "gemini")
    with pytest.raises(AuditorError, match="audit_stream"):
        await audit_async_stream([], "gemini")
    for whole in (None, b"data: x", {"candidates": []}):
        with pytest.raises(AuditorError):
            ensure_whole(whole, "gemini")


def test_ensure_whole_yields_each_item_and_raises_only_at_the_end():
    events = CHAT.stream("length")
    stream = ensure_whole(events, CHAT.name)
    assert all(next(stream) is event for event in events)
    with pytest.raises(BrokenStreamError, match=r"incomplete \(length\)") as raised:
        next(stream)
    assert pickle.loads(pickle.dumps(raised.value)).report == judge(CHAT, events)

    left_early = ensure_whole(events, CHAT.name)
    next(left_early)
    left_early.close()


def first_column(heading):
    section = (ROOT / "docs/auditor.md").read_text("utf-8").split(f"\n## {heading}\n")[1]
    return set(re.findall(r"^\| `(\w+)`", section.split("\n## ")[0], re.MULTILINE))


def test_the_docs_list_every_diagnostic_code():
    raised = re.compile(
        r"(?:(?:findings|self)\.(?:fatal|error|loose|excuses|warning|limit)|give_up|\breport)"
        r'\(\s*"(\w+)"|faults\["(\w+)"\]|yield "(\w+)", "|\bcode = [^"(\n]*"(\w+)"'
    )
    files = [*ROOT.glob("auditor/**/*.py"), *ROOT.glob("app/lastword/upstream/*.py")]
    codes = {"".join(code) for file in files for code in raised.findall(file.read_text("utf-8"))}
    assert first_column("Diagnostics") == codes == set(CODES)


def test_the_docs_list_every_outcome_and_field():
    assert first_column("Outcomes") == set(lastword_auditor.Outcome)
    assert first_column("The report") == {field.name for field in dataclasses.fields(Report)}
