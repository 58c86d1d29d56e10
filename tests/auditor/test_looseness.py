"""Loose framing that lost nothing, and similar replies that lost something."""

import json

import pytest

from tests.auditor.streams import (
    ARGUMENTS,
    CHAT,
    CUT_ARGUMENTS,
    DONE,
    GEMINI,
    MESSAGES,
    RESPONSES,
    judge,
    numbered,
    sse,
    verdict,
)

chunk, part, event = CHAT.chunk, GEMINI.chunk, RESPONSES.event
around, wrap = RESPONSES.around, MESSAGES.around
hi, stop = chunk(content="Hi"), chunk("stop")
message, function, text = RESPONSES.message(), RESPONSES.call(index=1), MESSAGES.text()
later = MESSAGES.text("More", index=1)
summary = [
    event("reasoning_summary_part.added", output_index=0, summary_index=0),
    event("reasoning_summary_text.delta", output_index=0, summary_index=0, delta="Hm"),
    event("reasoning_summary_text.done", output_index=0, summary_index=0, text="Hm"),
    event("reasoning_summary_part.done", output_index=0, summary_index=0),
]
thought = RESPONSES.item({"type": "reasoning"}, *summary)
thinking = MESSAGES.block({"type": "thinking"}, {"thinking": "Hm"}, {"signature": "s"})
NULL = b"data: null\n\n"


def only(events, *positions):
    return [events[at] for at in positions]


def unnumbered(events):
    return [found | {"sequence_number": 0} for found in events]


def without_reason(whole):
    words = ("finish_reason", "finishReason", "stop_reason", "status")
    return json.loads(
        json.dumps(whole), object_hook=lambda o: {k: v for k, v in o.items() if k not in words}
    )


def generic_end(status):
    return event("done", response={"status": status})


def started(reply_id):
    return MESSAGES.start | {"message": {"id": reply_id}}


def created(reply_id):
    return event("created", response={"id": reply_id})


def split_turn():
    whole = CHAT.whole("tool_calls")
    whole["choices"].append(CHAT.whole(None, ARGUMENTS, "")["choices"][0] | {"index": 1})
    return whole


OPEN, UNSTARTED, UNENDED = "open_unit_at_terminal", "delta_without_start", "missing_terminal"
LOOSE = {
    "part closed by its item": (RESPONSES, around(*only(message, 0, 1, 2, 5)), OPEN),
    "summary closed by its item": (RESPONSES, around(*thought[:3], thought[5], *function), OPEN),
    "part never announced": (RESPONSES, around(*only(message, 0, 2, 3, 4, 5)), UNSTARTED),
    "part announced late": (RESPONSES, around(*only(message, 0, 2, 1, 3, 4, 5)), UNSTARTED),
    "text only when done": (RESPONSES, around(*only(message, 0, 3, 4, 5)), "done_without_start"),
    "part ends late": (RESPONSES, around(*only(message, 0, 1, 2, 3, 5, 4)), "delta_after_done"),
    "summary with no item": (RESPONSES, around(*summary, *message), UNSTARTED),
    "summary in a message": (RESPONSES, around(message[0], summary[1], *message[1:]), UNSTARTED),
    "reasoning only done": (RESPONSES, around(thought[-1], *function), "done_without_start"),
    "raw reasoning with no item": (
        RESPONSES,
        around(event("reasoning_text.delta", delta="Hm"), *function),
        UNSTARTED,
    ),
    "thinking with no block": (MESSAGES, wrap(*thinking[1:], *later), UNSTARTED),
    "block followed": (MESSAGES, wrap(*text[:-1], *later), OPEN),
    "call followed": (MESSAGES, wrap(*MESSAGES.call()[:-1], *later), OPEN),
    "message_start twice": (
        MESSAGES,
        [started("a"), started("a"), *wrap(*text)[1:]],
        "duplicate_start",
    ),
    "created twice": (
        RESPONSES,
        [*numbered([created("a")], 1), *numbered([created("a"), *around(*message)[1:]], 1)],
        "duplicate_start",
    ),
    "not numbered": (RESPONSES, unnumbered(around(*message)), "non_increasing_sequence"),
    "one event not numbered": (
        RESPONSES,
        [*numbered(around(*message)[:-1]), *unnumbered([RESPONSES.end()])],
        "non_increasing_sequence",
    ),
    "generic terminal": (RESPONSES, [*around(*message)[:-1], generic_end("completed")], UNENDED),
    "late text": (CHAT, [hi, stop, chunk(content="."), DONE], UNENDED),
    "late arguments": (CHAT, [CHAT.call("{", "f"), stop, CHAT.call("}"), DONE], UNENDED),
    "late part": (GEMINI, [*GEMINI.stream(), part({"text": "."}), DONE], UNENDED),
    "index drifts": (CHAT, [hi, chunk(index=1, content="!"), chunk("stop", 2)], OPEN),
    "candidate drifts": (GEMINI, [part({"text": "Hi"}), part(finish="STOP", index=1)], OPEN),
    "call in the next choice": (CHAT, split_turn(), "missing_tool_call"),
}
for speaker in (CHAT, RESPONSES, MESSAGES, GEMINI):
    first, *rest = speaker.stream()
    LOOSE[f"null in {speaker}"] = (speaker, [first, NULL, *rest], "invalid_event")
    LOOSE[f"no reason in {speaker}"] = (speaker, without_reason(speaker.whole()), UNENDED)


@pytest.mark.parametrize(("speaker", "events", "code"), LOOSE.values(), ids=LOOSE)
def test_looseness_is_a_warning_until_a_setting_says_otherwise(speaker, events, code):
    asked = {"choices": 1, "streamed": isinstance(events, list)}
    report = judge(speaker, events, **asked)
    assert report.successful and report.protocol_complete
    assert [found.severity for found in report.diagnostics if found.code == code] == ["warning"]
    for setting in ({"strict": True}, {"fail_on": [code]}):
        report = judge(speaker, events, **asked, **setting)
        assert not report.successful
        first = next(d for d in report.diagnostics if (d.severity, d.code) == ("error", code))
        assert next(iter(setting)) in first.details


BROKEN = {
    "last block open": (MESSAGES, wrap(*text, *later[:-1]), "invalid"),
    "block goes on after a later one": (MESSAGES, wrap(text[0], *later, text[1]), "invalid"),
    "cut call followed": (MESSAGES, wrap(*MESSAGES.call(CUT_ARGUMENTS)[:-1], *later), "invalid"),
    "text with no block": (MESSAGES, wrap(*text[1:], *later), "invalid"),
    "item followed": (RESPONSES, around(*message[:-1], *function), "invalid"),
    "reasoning item open": (RESPONSES, around(*thought[:-1], *function), "invalid"),
    "text with no item": (RESPONSES, around(message[2]), "invalid"),
    "text in a reasoning item": (RESPONSES, around(thought[0], message[2], thought[-1]), "invalid"),
    "text after its item": (RESPONSES, around(*only(message, 0, 1, 5, 2)), "invalid"),
    "another message": (MESSAGES, [started("a"), started("b"), *wrap(*text)[1:]], "invalid"),
    "another response": (RESPONSES, [created("a"), created("b"), *around(*message)[1:]], "invalid"),
    "start after a numbered event": (
        RESPONSES,
        only(numbered(around(*message)), 1, 0, *range(2, 8)),
        "invalid",
    ),
    "start after thinking": (MESSAGES, wrap(*thinking, MESSAGES.start, *later), "invalid"),
    "doubled and not numbered": (
        RESPONSES,
        unnumbered(around(*only(message, 0, 1, 2, 2, 3, 4, 5))),
        "invalid",
    ),
    "named null": (MESSAGES, wrap(*text, b"event: content_block_delta\n" + NULL), "invalid"),
    "generic terminal, unfinished": (
        RESPONSES,
        [*around(*message)[:-1], generic_end("in_progress")],
        "transport_closed",
    ),
    "generic terminal, failed": (RESPONSES, [created("a"), generic_end("failed")], "error"),
    "generic terminal, item open": (
        RESPONSES,
        [created("a"), *message[:3], generic_end("completed")],
        "invalid",
    ),
    "scrap with no [DONE]": (CHAT, [hi, stop, hi], "transport_closed"),
    "more than a scrap": (CHAT, [hi, stop, *[hi] * 5, DONE], "transport_closed"),
    "scrap after a limit": (CHAT, [hi, chunk("length"), hi, DONE], "incomplete"),
    "scrap of a cut call": (CHAT, [hi, stop, CHAT.call(CUT_ARGUMENTS, "f"), DONE], "invalid"),
    "drift with no reason": (CHAT, [hi, chunk(index=1, content="!"), DONE], "transport_closed"),
    "a limit under another index": (
        CHAT,
        [hi, chunk("length"), chunk("stop", 1, content="!")],
        "incomplete",
    ),
    "no call in any choice": (CHAT, [chunk("tool_calls"), chunk("tool_calls", 1)], "invalid"),
    "no reason, and a cut call": (CHAT, without_reason(CHAT.whole(None, CUT_ARGUMENTS)), "invalid"),
    "no reason and no message": (CHAT, {"choices": [{"message": {}}]}, "transport_closed"),
    "a first chunk with a message": (
        CHAT,
        [chunk(content="Hi", extra={"message": {"content": "Hi"}}) | {"object": "chat.completion"}],
        "transport_closed",
    ),
}


@pytest.mark.parametrize(("speaker", "events", "outcome"), BROKEN.values(), ids=BROKEN)
def test_a_like_reply_that_lost_something_fails(speaker, events, outcome):
    assert judge(speaker, events, choices=1).outcome == outcome


@pytest.mark.parametrize("order", [1, -1])
def test_a_generic_terminal_beside_the_real_one_is_no_second_ending(order):
    endings = [RESPONSES.end(), generic_end("completed")][::order]
    assert judge(RESPONSES, [created("a"), *message, *endings]).outcome == "completed"


def test_a_whole_reply_is_read_from_its_message():
    whole = CHAT.whole(None, ARGUMENTS)
    whole["choices"][0]["delta"] = {"role": "assistant", "content": ""}
    assert verdict(CHAT, whole) == "tool_use"


ALWAYS_STOP = {
    CHAT: [chunk("stop", content=word) for word in "abc"],
    GEMINI: [part({"text": word}, finish="STOP") for word in "abc"],
}


@pytest.mark.parametrize("speaker", ALWAYS_STOP, ids=repr)
def test_a_stream_that_goes_on_after_a_reason_must_end_properly(speaker):
    events = ALWAYS_STOP[speaker]
    assert verdict(speaker, events) == "completed"
    for cause, outcome in (("transport_error", "error"), ("timeout", "timeout")):
        report = judge(speaker, events, cause=cause)
        assert (report.outcome, report.terminal_event) == (outcome, None)
        assert verdict(speaker, [*events, DONE], cause=cause) == "completed"
    for half in (b"da", b'data: {"c'):
        assert judge(speaker, [*events, half]).outcome == "transport_closed"
    assert verdict(speaker, sse(events).rstrip()) == "completed"


@pytest.mark.parametrize(
    ("reason", "outcome"),
    [
        ("end", "completed"),
        ("endTurn", "completed"),
        ("FinishReason.STOP", "completed"),
        ("content-filter", "refusal"),
        ("own_filter: SAFETY", "refusal"),
        ("content_filter: STOP", "refusal"),
        ("filter: MALFORMED_FUNCTION_CALL", "error"),
        ("novel: STOP", "incomplete"),
    ],
)
@pytest.mark.parametrize("speaker", [CHAT, MESSAGES, GEMINI], ids=repr)
def test_a_stop_reason_in_another_spelling(speaker, reason, outcome):
    assert judge(speaker, speaker.stream(reason)).outcome == outcome


@pytest.mark.parametrize("word", ["null", "None", " ", "FINISH_REASON_UNSPECIFIED"])
def test_none_yet_is_no_last_word(word):
    for speaker, early in ((CHAT, chunk(word, content="Hi")), (GEMINI, part(finish=word))):
        assert verdict(speaker, [early]) == "transport_closed missing_terminal"
        assert verdict(speaker, [early, *speaker.stream()], cause="timeout") == "completed"
    assert verdict(MESSAGES, MESSAGES.stream(word)) == "invalid missing_stop_reason"
    assert verdict(CHAT, CHAT.stream(word), stop_reasons={word: "completed"}) == "completed"


@pytest.mark.parametrize(
    ("reason", "extra", "outcome"),
    [
        (None, {"finishReason": "stop"}, "completed"),
        (None, {"finish_details": {"type": "stop"}}, "completed"),
        (None, {"stop_reason": "max_tokens"}, "incomplete"),
        ("stop", {"finish_details": {"type": "max_tokens"}}, "incomplete"),
        ("stop", {"stop_reason": "error"}, "completed"),  # the caller's own stop sequence
        (None, {"stop_reason": 128009}, "transport_closed"),
        (None, {"finish_details": {"type": None}}, "transport_closed"),
    ],
)
def test_a_reason_under_another_key(reason, extra, outcome):
    assert judge(CHAT, [hi, chunk(reason, extra=extra)]).outcome == outcome


@pytest.mark.parametrize("speaker", [CHAT, RESPONSES, MESSAGES], ids=repr)
def test_a_vendors_error_field_beats_a_stop(speaker):
    def said(code):
        return judge(speaker, speaker.whole() | {"base_resp": {"status_code": code}})

    assert (said(1008).outcome, said(1008).error_type) == ("error", "insufficient_quota")
    assert (said(1013).outcome, said(0).outcome) == ("error", "completed")


@pytest.mark.parametrize(
    ("body", "outcome"),
    [
        ({"error_code": 336501, "error_msg": "busy"}, "error"),
        ({"code": "1302", "msg": "busy"}, "error"),
        (CHAT.whole() | {"code": 20000, "message": "Success"}, "completed"),
    ],
)
def test_other_vendors_error_fields(body, outcome):
    assert judge(CHAT, body).outcome == outcome


def test_a_token_that_is_a_number_is_an_answer():
    for speaker in (CHAT, RESPONSES, MESSAGES):
        assert verdict(speaker, speaker.stream(text=0)) == "completed"


def test_tolerate_lowers_one_error_and_hides_no_other():
    doubled = [*wrap(*text), MESSAGES.stop]
    assert 'tolerate = ["duplicate_terminal"]' in judge(MESSAGES, doubled).diagnostics[0].details
    lowered = verdict(MESSAGES, doubled, tolerate=["duplicate_terminal"], strict=True)
    assert lowered == "completed duplicate_terminal?"
    cut_call = wrap(*MESSAGES.call(CUT_ARGUMENTS)[:-1])
    assert verdict(MESSAGES, cut_call, tolerate=[OPEN]) == f"invalid {OPEN}? invalid_tool_arguments"
    assert verdict(RESPONSES, around(*function[:-1]), tolerate=[OPEN]) == f"tool_use {OPEN}?"
    for speaker in (CHAT, MESSAGES):
        no_call = speaker.stream(speaker.words.tool)
        lowered = verdict(speaker, no_call, tolerate=["missing_tool_call"])
        assert lowered == "completed missing_tool_call?"


def chat_whole(**fields):
    return {"choices": [CHAT.whole()["choices"][0] | {"finish_reason": None} | fields]}


@pytest.mark.parametrize(
    ("speaker", "whole", "outcome"),
    [
        (CHAT, chat_whole(native_finish_reason="length"), "incomplete"),
        (CHAT, chat_whole(stopReason="max_tokens"), "incomplete"),
        (MESSAGES, without_reason(MESSAGES.whole()) | {"stopReason": "max_tokens"}, "incomplete"),
        (RESPONSES, without_reason(RESPONSES.whole("max_output_tokens")), "incomplete"),
        (RESPONSES, without_reason(RESPONSES.whole("content_filter")), "refusal"),
    ],
)
def test_a_whole_reply_that_says_elsewhere_why_it_stopped_is_believed(speaker, whole, outcome):
    assert verdict(speaker, whole) == outcome


def test_a_failure_inside_an_envelope_or_after_the_terminal_is_an_error():
    spent = {"base_resp": {"status_code": 1008}}
    for speaker, events in (
        (RESPONSES, [*around(*message), generic_end("failed")]),
        (RESPONSES, [created("a"), *message, RESPONSES.end(**spent)]),
        (MESSAGES, [MESSAGES.start | {"message": spent}, *wrap(*text)[1:]]),
    ):
        assert judge(speaker, events).outcome == "error"


def test_a_second_answer_that_is_cut_does_not_pass_as_part_of_the_first():
    rival = [chunk(content="b", index=1), stop, chunk(content="c", index=1)]
    assert judge(CHAT, [hi, *rival, DONE], choices=1).outcome == "transport_closed"


def test_a_code_beside_the_usage_is_no_failure():
    usage = {"choices": [], "usage": {"prompt_tokens": 1}, "code": 20000, "message": "Success"}
    assert judge(CHAT, [hi, stop, usage]).outcome == "completed"


@pytest.mark.parametrize(
    ("delta", "outcome"), [("\n\nHello\n\n", "completed"), ("Hell", "invalid")]
)
def test_white_space_aside_loose_deltas_must_add_up(delta, outcome):
    item = {"type": "message", "content": [{"type": "output_text", "text": "Hello"}]}
    unframed = event("output_text.delta", output_index=0, content_index=0, delta=delta)
    assert judge(RESPONSES, around(*RESPONSES.item(item, unframed))).outcome == outcome
