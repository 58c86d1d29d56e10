"""Signs that say more than a stop reason does, in every dialect, streamed and whole."""

import json
import math
from copy import deepcopy

import pytest

from lastword_auditor.wire import (
    Audit,
    Deadlines,
    FinishCause,
    Options,
    Timeouts,
    WholeEvents,
    find_endpoint,
)
from tests.auditor.formats import (
    BEDROCK_CLAUDE,
    COHERE,
    COMPLETIONS,
    CONVERSE,
    FORMATS,
    INTERACTIONS,
    OLLAMA,
    Format,
    line,
)
from tests.auditor.streams import (
    ARGUMENTS,
    CHAT,
    CUT_ARGUMENTS,
    DIALECTS,
    DONE,
    GEMINI,
    MESSAGES,
    RESPONSES,
    fed,
    frame,
    judge,
    sse,
)
from tests.auditor.test_guesses import deadline_after
from tests.auditor.test_requests import GENERATE, read

every_form = pytest.mark.parametrize("form", [*DIALECTS, *FORMATS], ids=repr)
HIDDEN = "incomplete hidden_token_limit?"
GUARDRAIL = "amazon-bedrock-guardrailAction"
FALLBACK = {"type": "fallback", "from": {"model": "m"}, "to": {"model": "n"}}


def brief(report):
    marks = {"error": "", "warning": "?"}
    codes = dict.fromkeys(found.code + marks[found.severity] for found in report.diagnostics)
    return " ".join([report.outcome, *codes])


def verdict(form, reply, **how):
    if not isinstance(form, Format):
        return brief(judge(form, reply, **how))
    return brief(form.judge([*reply, *form.trailer] if isinstance(reply, list) else reply, **how))


def used_by(form):
    return 3 if isinstance(form, Format) and form is not BEDROCK_CLAUDE else 5


# A token limit under a normal stop


@every_form
def test_a_normal_stop_at_exactly_the_limit(form):
    used = used_by(form)
    for reply in (form.stream(), form.whole()):
        assert verdict(form, reply, token_limit=used) == HIDDEN
        for other in (used - 1, used + 1):
            assert verdict(form, reply, token_limit=other) == "completed"
        tolerated = verdict(form, reply, token_limit=used, tolerate=["hidden_token_limit"])
        assert tolerated == "completed hidden_token_limit?"
    if form is not COMPLETIONS:
        assert verdict(form, form.stream(None, ARGUMENTS), token_limit=used) == "tool_use"


def test_a_reason_that_says_more_stands_at_the_limit():
    assert verdict(MESSAGES, MESSAGES.stream("stop_sequence"), token_limit=5) == "completed"
    assert verdict(MESSAGES, MESSAGES.stream("pause_turn"), token_limit=5) == "paused"
    excused = {"stop_reasons": {"length": "completed"}, "token_limit": 5}
    assert verdict(CHAT, CHAT.stream("length"), **excused) == "completed"


def test_each_choice_has_the_limit_to_itself():
    usage = {"choices": [], "usage": {"completion_tokens": 10}}
    two = [*(CHAT.chunk("stop", index, content="Hi") for index in (0, 1)), usage]
    assert verdict(CHAT, two, choices=2, token_limit=10) == "completed"
    assert verdict(CHAT, two, choices=2, token_limit=5) == HIDDEN


def test_thoughts_that_are_counted_apart_use_the_limit_too():
    reply = GEMINI.whole()
    reply["usageMetadata"]["thoughtsTokenCount"] = 20
    assert verdict(GEMINI, reply, token_limit=25) == HIDDEN


def test_speech_that_ends_at_the_limit():
    spoken = [CHAT.chunk(audio={"data": "AAAA"}), CHAT.chunk(audio={"expires_at": 9})]
    spoken += [{"choices": [], "usage": {"completion_tokens": 5}}, DONE]
    assert verdict(CHAT, spoken, token_limit=5) == HIDDEN
    assert verdict(CHAT, spoken, token_limit=6) == "completed"


# JSON left open


@every_form
def test_json_left_open(form):
    cut, limit = form.stream(text='{"a": "b}'), form.words.limit
    assert verdict(form, cut, asks_for_json=True) == "completed unclosed_json?"
    assert verdict(form, cut, asks_for_json=True, fail_on=["unclosed_json"]).startswith("invalid")
    assert verdict(form, cut) == "completed"
    assert verdict(form, form.stream(text='{"a": "{"}'), asks_for_json=True) == "completed"
    assert verdict(form, form.stream(limit, text='{"a'), asks_for_json=True) == "incomplete"


@pytest.mark.parametrize("size", [1, 7, 513, 10**6])
@pytest.mark.parametrize(
    ("text", "is_open"),
    [
        (json.dumps([{"a": '\\"]}' * 300, "b": "\\"}] * 3), False),
        (json.dumps([{"a": '\\"[{' * 300}] * 3)[:-1], True),
        (' \n{"a": [1, 2]', True),
        ('"half a string', True),
        ('"a [ string"', False),
        ('```json\n{"a": 1}\n```', False),
        ('```json\n{"a": 1', True),
        ("42", False),
        ('I would rather not :-[ "', False),
    ],
    ids=lambda value: str(value)[:12],
)
def test_what_counts_as_open_however_it_is_cut(text, is_open, size):
    pieces = [CHAT.chunk(content=text[at : at + size]) for at in range(0, len(text), size)]
    report = fed(CHAT, [sse([*pieces, CHAT.chunk("stop")])], asks_for_json=True)
    assert brief(report) == "completed" + " unclosed_json?" * is_open


SCHEMA = {"type": "json_schema", "schema": {"type": "object"}}
MIME = "application/json"


@pytest.mark.parametrize(
    ("path", "asked", "is_json"),
    [
        ("/chat/completions", {"response_format": {"type": "json_object"}}, True),
        ("/chat/completions", {"response_format": {"type": "text"}}, False),
        ("/chat/completions", {"response_format": 7, "text": [None], "output_config": ""}, False),
        ("/v1/completions", {"response_format": SCHEMA}, True),
        ("/responses", {"text": {"format": SCHEMA}}, True),
        ("/responses", {"text": {"format": {"type": "text"}}}, False),
        ("/messages", {"output_config": {"format": SCHEMA}}, True),
        ("/messages", {"output_config": {"effort": "low"}}, False),
        ("/model/m/invoke", {"output_format": SCHEMA}, True),
        ("/model/m/converse", {"outputConfig": {"textFormat": SCHEMA}}, True),
        ("/model/m/converse", {}, False),
        ("/v2/chat", {"response_format": {"type": "json_object"}}, True),
        ("/api/chat", {"format": "json"}, True),
        ("/api/generate", {"format": {"type": "object"}}, True),
        ("/api/chat", {"format": ""}, False),
        (GENERATE, {"generationConfig": {"responseMimeType": MIME}}, True),
        (GENERATE, {"generation_config": {"response_mime_type": MIME}}, True),
        (GENERATE, {"generationConfig": {"responseFormat": [{"text": {"mimeType": MIME}}]}}, True),
        (GENERATE, {"generationConfig": {"responseMimeType": "text/x.enum"}}, False),
        # The rest of a document is no document.
        (GENERATE, {"generationConfig": {"responseMimeType": MIME}, "continuationToken": "t"}, 0),
        ("/interactions", {"response_format": {"type": "text", "mime_type": MIME}}, True),
        ("/interactions", {"response_mime_type": MIME}, True),
        ("/interactions", {"response_mime_type": MIME, "continuation_token": "t"}, False),
        ("/interactions", {"response_format": [{"type": "image"}]}, False),
    ],
)
def test_how_a_request_asks_for_json(path, asked, is_json):
    assert read(path, asked).asks_for_json == is_json


# A guardrail


@pytest.mark.parametrize("form", [MESSAGES, BEDROCK_CLAUDE, CHAT, RESPONSES], ids=repr)
@pytest.mark.parametrize(("action", "outcome"), [("INTERVENED", "refusal"), ("NONE", "completed")])
def test_a_guardrail_that_shows_only_beside_the_message(form, action, outcome):
    assert verdict(form, form.whole() | {GUARDRAIL: action}) == outcome
    for at in range(len(form.stream())):
        events = [event | {GUARDRAIL: "NONE"} for event in form.stream()]
        events[at][GUARDRAIL] = action
        assert verdict(form, events) == outcome


def test_a_guardrail_stops_a_call_and_hides_no_cut():
    first, *rest = MESSAGES.stream(None, ARGUMENTS)
    events = [first | {GUARDRAIL: "INTERVENED"}, *rest]
    assert verdict(MESSAGES, events) == "refusal"
    assert verdict(MESSAGES, events[:-1]) == "transport_closed missing_terminal"


# Content in a unit of the wrong type

MISFILED = "invalid delta_without_start"
WORDS = {"type": "text_delta", "text": "Nine."}
INPUT = {"type": "input_json_delta", "partial_json": ARGUMENTS}


@pytest.mark.parametrize("form", [MESSAGES, BEDROCK_CLAUDE], ids=repr)
@pytest.mark.parametrize(
    ("block", "delta", "expected"),
    [
        ("thinking", WORDS, MISFILED),
        ("redacted_thinking", WORDS, MISFILED),
        ("server_tool_use", WORDS, MISFILED),
        ("tool_use", WORDS, MISFILED),
        ("text", INPUT, MISFILED),
        ("thinking", INPUT, MISFILED),
        ("server_tool_use", INPUT, "completed"),
        ("thinking", WORDS | {"text": "\n"}, "completed"),
        ("text", INPUT | {"partial_json": ""}, "completed"),
        ("novel", WORDS, "completed"),
        ("text", {"type": "thinking_delta", "thinking": "Hm"}, "completed delta_without_start?"),
    ],
)
def test_a_delta_in_a_block_of_another_type(form, block, delta, expected):
    events = MESSAGES.around(*MESSAGES.block({"type": block}, delta), *MESSAGES.text(index=1))
    assert verdict(form, events) == expected


def test_text_in_a_unit_of_another_type_elsewhere():
    steps = INTERACTIONS.stream()
    steps[1]["step"] = {"type": "thought"}
    assert verdict(INTERACTIONS, steps) == MISFILED

    contents = COHERE.stream()
    contents[1]["delta"]["message"]["content"] = {"type": "thinking", "thinking": ""}
    assert verdict(COHERE, contents) == MISFILED

    blocks = CONVERSE.stream("tool_use", ARGUMENTS)
    blocks.insert(-2, {"contentBlockDelta": {"contentBlockIndex": 1, "delta": {"text": "Nine."}}})
    assert verdict(CONVERSE, blocks) == MISFILED

    inside = RESPONSES.message()[1:-1]
    assert verdict(
        RESPONSES, RESPONSES.around(*RESPONSES.item({"type": "reasoning"}, *inside))
    ) == (MISFILED)


def test_arguments_in_a_unit_of_another_type_elsewhere():
    steps = INTERACTIONS.stream()
    steps.insert(3, steps[2] | {"delta": {"type": "arguments_delta", "arguments": ARGUMENTS}})
    assert verdict(INTERACTIONS, steps) == MISFILED

    blocks = CONVERSE.stream()
    delta = {"contentBlockIndex": 0, "delta": {"toolUse": {"input": ARGUMENTS}}}
    assert verdict(CONVERSE, [*blocks[:2], {"contentBlockDelta": delta}, *blocks[2:]]) == MISFILED

    *message, done = RESPONSES.message()
    assert verdict(RESPONSES, RESPONSES.around(*message, RESPONSES.call()[1], done)) == MISFILED


# One model gives way to another


def handed_over(before, after, reason="end_turn", resumable=False):
    events = deepcopy(MESSAGES.around(*before, *MESSAGES.block(FALLBACK, index=1), *after))
    events[-2]["delta"]["stop_reason"] = reason
    events[0]["message"]["incomplete_content"] = [] if resumable else None
    return events


def test_a_call_before_a_fallback_block_is_nobodys_to_run():
    call, text = MESSAGES.call(), MESSAGES.text(index=2)
    assert verdict(MESSAGES, handed_over(call, text)) == "completed"
    assert verdict(MESSAGES, handed_over(call, MESSAGES.call(index=2), "tool_use")) == "tool_use"
    assert verdict(MESSAGES, handed_over(call, [])) == "completed empty_answer?"
    whole = MESSAGES.whole("end_turn", ARGUMENTS)
    whole["content"].append(FALLBACK)
    assert verdict(MESSAGES, whole) == "completed"


def test_a_tool_stop_with_only_such_a_call_is_invalid_where_the_sdk_would_not_run_it():
    parts = MESSAGES.call(), MESSAGES.text(index=2), "tool_use"
    assert verdict(MESSAGES, handed_over(*parts, resumable=True)) == "invalid missing_tool_call"
    assert verdict(MESSAGES, handed_over(*parts)) == "tool_use missing_tool_call?"


def test_a_fallback_block_explains_a_cut_call_that_the_server_had_no_way_to_withdraw():
    parts, fault = (MESSAGES.call(CUT_ARGUMENTS), MESSAGES.text(index=2)), "invalid_tool_arguments"
    assert verdict(MESSAGES, handed_over(*parts)) == f"completed {fault}?"
    assert verdict(MESSAGES, handed_over(*parts), strict=True) == f"invalid {fault}"
    assert verdict(MESSAGES, handed_over(*parts, resumable=True)) == f"invalid {fault}"
    later = handed_over(parts[0], MESSAGES.call(CUT_ARGUMENTS, 2), "tool_use")
    assert judge(MESSAGES, later).outcome == "invalid"

    audit = Audit(find_endpoint("POST", "/messages", "").dialect, Options())
    guard, frames = WholeEvents(audit), list(map(frame, handed_over(*parts)))
    given = [guard.take(chunk, audit.feed(chunk)) for chunk in frames]
    assert given == [*frames[:3], b"", frames[3] + frames[4], *frames[5:]]


def test_withdrawn_text_is_no_answer():
    *half, stop = MESSAGES.text('{"a": "b', index=1)
    withdrawn = [*half, stop | {"incomplete": True}]
    assert verdict(MESSAGES, handed_over(withdrawn, [])) == "completed empty_answer?"
    anew = handed_over(withdrawn, MESSAGES.text('{"a": 1}', index=2))
    assert verdict(MESSAGES, anew, asks_for_json=True) == "completed"
    assert verdict(MESSAGES, handed_over([*MESSAGES.text(), *withdrawn], [])) == "completed"


# Ollama loads a model


@pytest.mark.parametrize(
    ("asked", "expected"),
    [
        ({"messages": [{"role": "system", "content": "Hi"}]}, "completed empty_answer?"),
        ({"system": "Hi", "prompt": ""}, "completed empty_answer?"),
        ({"messages": []}, "completed"),
        ({"prompt": "", "messages": None}, "completed"),
        ({"keep_alive": 0}, "completed"),
    ],
)
def test_loading_a_model_answers_only_a_request_that_asks_nothing(asked, expected):
    dialect = find_endpoint("POST", OLLAMA.path, "").dialect
    audit = Audit(dialect, Options(), request=read(OLLAMA.path, asked))
    audit.feed(line({"model": "m", "response": "", "done": True, "done_reason": "load"}))
    assert brief(audit.finish(FinishCause.ITERATOR_END)) == expected


# Gemini pauses


def with_token(chunk, token="t"):
    chunk["candidates"][0]["continuationToken"] = token
    return chunk


def test_a_continuation_is_a_pause_if_there_is_a_token_to_go_on_with():
    words, pause = GEMINI.stream("CONTINUATION")
    assert verdict(GEMINI, [words, pause]) == "incomplete"
    assert verdict(GEMINI, [with_token(deepcopy(words)), pause]) == "paused"
    assert verdict(GEMINI, [words, with_token(pause)], token_limit=5) == "paused"
    assert verdict(GEMINI, with_token(GEMINI.whole("CONTINUATION"))) == "paused"
    assert verdict(GEMINI, [with_token(words), GEMINI.chunk(finish="STOP")]) == "completed"
    assert verdict(CHAT, CHAT.stream("CONTINUATION")) == "incomplete"


def test_a_call_may_go_on_across_a_pause():
    value = {"partialArgs": [{"willContinue": True}], "willContinue": True}
    first = GEMINI.chunk({"functionCall": {"name": "f", **value}}, finish="CONTINUATION")
    assert verdict(GEMINI, [with_token(first)]) == "paused"
    rest = GEMINI.chunk({"functionCall": {"partialArgs": [{}]}}, finish="STOP")
    resumes = read(GENERATE, {"continuationToken": "t"}).resumes
    assert verdict(GEMINI, [rest], resumes=resumes) == "tool_use"
    assert verdict(GEMINI, [GEMINI.chunk(finish="STOP")], resumes=resumes) == "completed"


# Hidden thinking


@pytest.mark.parametrize(("count", "due"), [(None, 11), (0, 11), (50, 15)])
def test_claudes_estimate_of_hidden_thinking_is_progress(count, due):
    delta = {"type": "thinking_delta", "thinking": "", "estimated_tokens": count}
    start, event, _ = MESSAGES.block({"type": "thinking"}, delta)
    assert deadline_after(MESSAGES, [MESSAGES.start, start], event) == due


COUNTS = {
    GEMINI: lambda n: {"usageMetadata": {"thoughtsTokenCount": n}},
    CHAT: lambda n: (
        CHAT.chunk() | {"usage": {"completion_tokens_details": {"reasoning_tokens": n}}}
    ),
    MESSAGES: lambda n: {
        "type": "message_delta",
        "usage": {"output_tokens_details": {"thinking_tokens": n}},
    },
    INTERACTIONS: lambda n: {
        "event_type": "interaction.status_update",
        "usage": {"total_thought_tokens": n},
    },
}


@pytest.mark.parametrize("form", COUNTS, ids=repr)
@pytest.mark.parametrize(("count", "due"), [(50, 11), (90, 15)])
def test_a_rising_count_of_thinking_is_progress(form, count, due):
    before = [form.stream()[0], COUNTS[form](50)]
    assert deadline_after(form, before, COUNTS[form](count)) == due


def seconds_allowed(streamed=True, patience=0, pings=False, **given):
    """From the request to the first deadline, for a reply that is silent or only pings."""
    audit = Audit(find_endpoint("POST", "/messages", "").dialect, Options())
    timeouts = Timeouts(**{"idle": None, "trailing": 60} | given)
    deadlines = Deadlines(timeouts, streamed, audit, 1, patience)
    now, ping = 1, frame({"type": "ping"})
    if pings:
        deadlines.head_came(now)
        deadlines.listening_since = now
    while pings and deadlines.next()[1] > (now := now + 30):
        deadlines.chunk_came(ping, audit.feed(ping), now)
        deadlines.listening_since = now
    return deadlines.next()[1] - 1


def test_no_default_deadline_cuts_an_hours_work_that_the_client_would_wait_for():
    hour = 3600
    assert hour < seconds_allowed(pings=True) < 2 * hour
    assert hour < seconds_allowed(streamed=False) < 2 * hour
    assert hour < seconds_allowed(patience=math.inf) < 2 * hour
    assert [seconds_allowed(patience=declared) for declared in (5, 1800)] == [600, 1800]
    assert seconds_allowed(patience=math.inf, idle=7) == 7
