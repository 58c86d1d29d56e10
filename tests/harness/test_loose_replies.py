"""Of a reply that the auditor passes, nothing is lost, and nothing comes twice."""

import json

import pytest

from lastword_harness.content.messages import text_of
from tests.auditor import streams
from tests.auditor.streams import CHAT, DONE, GEMINI, MESSAGES, RESPONSES, frame, numbered
from tests.harness.odd_replies import (
    BLOCK,
    CALL_A,
    CALL_B,
    FINISHED,
    SUMMARY,
    TOOLS,
    USE,
    A,
    B,
    chat_call,
    function_call,
    gemini_call,
    saying,
)
from tests.harness.replies import calls, read, shown


def taken(dialect, reply, choices=1, **options):
    """The text and the calls' inputs. The text that was shown is the text that is kept."""
    body = b"".join(map(frame, reply)) if isinstance(reply, list) else reply
    reply, deltas = read(dialect.name, body, choices=choices, **options)
    assert reply.failure is None
    assert reply.outcome == ("tool_use" if calls(reply) else "completed")
    assert shown(deltas, "text") == text_of(reply.parts)
    return text_of(reply.parts), [given for _, _, given in calls(reply)]


def message(text, **fields):
    return {"type": "message", "content": [{"type": "output_text", "text": text}], **fields}


def calling(dialect, *asked):
    """A stream of calls, each given as its id and its input."""
    events = []
    for index, (call_id, given) in enumerate(asked):
        use = {"type": "tool_use", "id": call_id, "name": "f", "input": {}}
        events += {
            CHAT: [CHAT.chunk(tool_calls=[chat_call(call_id, given, index)])],
            RESPONSES: RESPONSES.item(function_call(call_id, given) | {"phase": "p"}, index=index),
            MESSAGES: MESSAGES.block(use, {"partial_json": json.dumps(given)}, index=index),
            GEMINI: [GEMINI.chunk(gemini_call(call_id, given))],
        }[dialect]
    return {
        CHAT: [*events, TOOLS],
        RESPONSES: RESPONSES.around(*events),
        MESSAGES: MESSAGES.around(*events, reason="tool_use"),
        GEMINI: [*events, FINISHED],
    }[dialect]


@pytest.mark.parametrize("dialect", streams.DIALECTS)
@pytest.mark.parametrize(
    ("asked", "expected"),
    [
        ([("a", A), ("a", A)], [A]),
        ([("a", A), ("b", B), ("a", A), ("b", B)], [A, B]),
        ([("a", A | {"n": 1}), ("a", {"n": 1} | A)], [A | {"n": 1}]),
        ([("a", A), ("a", {})], [A]),
        ([("a", A), ("b", A)], [A, A]),
        ([("a", A), ("a", B)], [A, B]),
        ([("a", {"n": 1}), ("a", {"n": True})], [{"n": 1}, {"n": True}]),
        ([("", A), ("", A)], [A, A]),
    ],
)
def test_a_call_is_taken_once_and_distinct_calls_stay_apart(dialect, asked, expected):
    assert taken(dialect, calling(dialect, *asked)) == ("", expected)


@pytest.mark.parametrize("dialect", [RESPONSES, GEMINI])
def test_a_repeated_call_does_not_go_back_twice(dialect):
    reply, _ = read(dialect.name, calling(dialect, ("a", A), ("a", A)))
    assert len(reply.native["items"]) == 1


@pytest.mark.parametrize("dialect", [CHAT, RESPONSES, MESSAGES])
@pytest.mark.parametrize("literal", ["4", "0", "-0", "4.50", "0.0", "1e3", "1E400", "9" * 30])
def test_a_token_that_comes_as_a_json_value_is_spelt_as_it_was_sent(dialect, literal):
    body = streams.sse(saying(dialect, ["$", "@", "!"])).replace(b'"@"', literal.encode())
    assert taken(dialect, body) == (f"${literal}!", [])


def test_numbers_in_arguments_and_native_data_are_plain():
    reply, _ = read(GEMINI.name, calling(GEMINI, ("a", {"n": 4.5})))
    assert type(calls(reply)[0][2]["n"]) is float
    assert type(reply.native["items"][0]["functionCall"]["args"]["n"]) is float


def whole_chat(*choices):
    return {"object": "chat.completion", "choices": list(choices)}


def without(events, *names):
    return [e for e in events if e["type"].removeprefix("response.") not in names]


def at(index, name, **fields):
    return RESPONSES.event(name, output_index=index, **fields)


HI = RESPONSES.message("Hi")
MUSING = at(0, "reasoning_summary_text.delta", item_id="rs", summary_index=0, delta="Hm")
THOUGHT = {"type": "content_block_delta", "index": 0, "delta": {"thinking": "Hm"}}
LOOSE = {
    "a lone choice at index 1": (
        CHAT,
        [CHAT.chunk(index=1, content="Hi"), CHAT.chunk("stop", index=1)],
        "Hi",
        [],
    ),
    "a lone candidate at index 3": (
        GEMINI,
        [GEMINI.chunk({"text": "Hi"}, finish="STOP", index=3)],
        "Hi",
        [],
    ),
    "a choice index that counts chunks": (
        CHAT,
        [CHAT.chunk(content="H"), CHAT.chunk("stop", index=1, content="i")],
        "Hi",
        [],
    ),
    "a candidate index that counts chunks": (
        GEMINI,
        [GEMINI.chunk({"text": "H"}), GEMINI.chunk({"text": "i"}, finish="STOP", index=1)],
        "Hi",
        [],
    ),
    "a call across drifting choices": (
        CHAT,
        [
            CHAT.call('{"order"', "f", id="a"),
            CHAT.chunk(
                "tool_calls", 1, tool_calls=[{"index": 0, "function": {"arguments": ':"A-17"}'}}]
            ),
        ],
        "",
        [A],
    ),
    "a call in the second choice": (
        CHAT,
        whole_chat(
            {"message": {"content": "Hi"}, "finish_reason": "tool_calls"},
            {"message": {"tool_calls": [chat_call("a", A)]}, "finish_reason": "tool_calls"},
        ),
        "Hi",
        [A],
    ),
    "one call in two choices": (
        CHAT,
        whole_chat(
            *[{"message": {"tool_calls": [chat_call("a", A)]}, "finish_reason": "stop"}] * 2
        ),
        "",
        [A],
    ),
    "a message beside an empty delta": (
        CHAT,
        whole_chat(
            {**SUMMARY, "delta": {"role": "assistant", "content": ""}, "finish_reason": "stop"}
        ),
        "Hi there",
        [A],
    ),
    "a message that repeats the deltas": (
        CHAT,
        [
            CHAT.chunk(content="Hi", tool_calls=[chat_call("a", A)]),
            {"choices": [{**SUMMARY, "finish_reason": "tool_calls"}]},
        ],
        "Hi there",
        [A],
    ),
    "a whole reply with no finish reason": (
        CHAT,
        whole_chat({"message": {"content": "Hi"}}),
        "Hi",
        [],
    ),
    "a call announced at one index and sent at another": (
        CHAT,
        [CHAT.chunk(tool_calls=[chat_call("a", ""), chat_call("a", A, 1)]), TOOLS],
        "",
        [A],
    ),
    "a number among the arguments' tokens": (
        CHAT,
        [CHAT.call('{"order": "A-', "f"), CHAT.call(17), CHAT.call('"}'), TOOLS],
        "",
        [A],
    ),
    "a zero among the arguments' tokens": (
        CHAT,
        [CHAT.call('{"n": 1', "f"), CHAT.call(0), CHAT.call("}"), TOOLS],
        "",
        [{"n": 10}],
    ),
    "white space between words": (CHAT, saying(CHAT, ["\n", "a", " ", " ", "b"]), "\na  b", []),
    "a null frame": (CHAT, [CHAT.chunk(content="H"), None, *saying(CHAT, "i")], "Hi", []),
    "a scrap of text before [DONE]": (
        CHAT,
        [*saying(CHAT, "H"), CHAT.chunk(content="i"), DONE],
        "Hi",
        [],
    ),
    "a part that its item closes": (
        RESPONSES,
        RESPONSES.around(*without(HI, "content_part.done")),
        "Hi",
        [],
    ),
    "a part that was never announced": (
        RESPONSES,
        RESPONSES.around(*without(HI, "content_part.added")),
        "Hi",
        [],
    ),
    "text only in its part's end": (
        RESPONSES,
        RESPONSES.around(
            *without(HI[:-1], "output_text.delta"),
            at(0, "output_item.done", item={"type": "message"}),
        ),
        "Hi",
        [],
    ),
    "reasoning before any item": (RESPONSES, RESPONSES.around(MUSING, *HI), "Hi", []),
    "reasoning inside a call": (
        RESPONSES,
        RESPONSES.around(*RESPONSES.item(CALL_A, MUSING)),
        "",
        [A],
    ),
    "a response that starts twice": (RESPONSES, RESPONSES.around(RESPONSES.created, *HI), "Hi", []),
    "sequence numbers that are all 0": (
        RESPONSES,
        [numbered([event])[0] for event in RESPONSES.around(*HI)],
        "Hi",
        [],
    ),
    "a call only in response.done": (
        RESPONSES,
        [
            RESPONSES.created,
            RESPONSES.event("done", response={"status": "completed", "output": [CALL_A]}),
        ],
        "",
        [A],
    ),
    "a summary with a call before the streamed one": (
        RESPONSES,
        [
            RESPONSES.created,
            *RESPONSES.item(CALL_B, index=1),
            RESPONSES.end(output=[CALL_A, CALL_B]),
        ],
        "",
        [A, B],
    ),
    "a summary with a call twice": (
        RESPONSES,
        [RESPONSES.created, *RESPONSES.item(CALL_A), RESPONSES.end(output=[CALL_A, CALL_A])],
        "",
        [A],
    ),
    "arguments only in the summary": (
        RESPONSES,
        [
            RESPONSES.created,
            *RESPONSES.item(CALL_A | {"arguments": ""}),
            RESPONSES.end(output=[CALL_A]),
        ],
        "",
        [A],
    ),
    "a message that starts twice": (MESSAGES, MESSAGES.around(MESSAGES.start, *BLOCK), "Hi", []),
    "a block that a later block follows": (
        MESSAGES,
        MESSAGES.around(*BLOCK[:-1], *MESSAGES.text("!", 1)),
        "Hi!",
        [],
    ),
    "a call that a later block follows": (
        MESSAGES,
        MESSAGES.around(*USE[:-1], *MESSAGES.text("Hi", 1)),
        "Hi",
        [A],
    ),
    "thinking in a text block": (
        MESSAGES,
        MESSAGES.around(BLOCK[0], THOUGHT, *BLOCK[1:]),
        "Hi",
        [],
    ),
    "reasoning among the parts of content": (
        CHAT,
        saying(CHAT, [[{"type": "reasoning", "text": "Hm"}, "H", {"text": "i"}]]),
        "Hi",
        [],
    ),
    "a call that is named in each of its pieces": (
        GEMINI,
        [
            GEMINI.chunk({"functionCall": {"id": "a", "name": "f", "willContinue": True}}),
            GEMINI.chunk(gemini_call("a", A)),
            FINISHED,
        ],
        "",
        [A],
    ),
    "events with no names": (
        MESSAGES,
        b"".join(frame(e).partition(b"\n")[2] for e in MESSAGES.around(*BLOCK)),
        "Hi",
        [],
    ),
}


@pytest.mark.parametrize(("dialect", "reply", "text", "inputs"), LOOSE.values(), ids=LOOSE)
def test_a_loose_reply_is_taken_whole(dialect, reply, text, inputs):
    assert taken(dialect, reply) == (text, inputs)


@pytest.mark.parametrize(
    "name", ["reasoning before any item", "reasoning inside a call", "thinking in a text block"]
)
def test_reasoning_with_no_frame_is_kept_but_does_not_go_back(name):
    dialect, events, _, _ = LOOSE[name]
    reply, deltas = read(dialect.name, events)
    assert (reply.thinking, shown(deltas, "thinking"), reply.native) == ("Hm", "Hm", None)


def test_a_summary_with_a_message_before_the_streamed_one():
    end = RESPONSES.end(output=[message("Oh. "), message("Hi")])
    reply, _ = read(RESPONSES.name, [RESPONSES.created, *RESPONSES.message("Hi", 1), end])
    assert text_of(reply.parts) == "Oh. Hi"


def test_of_several_choices_that_were_asked_for_the_first_is_the_answer():
    events = [CHAT.chunk("stop", 1, content="No"), CHAT.chunk("stop", content="Yes")]
    assert taken(CHAT, events, choices=2) == ("Yes", [])


def test_a_message_beside_a_delta_with_only_reasoning_keeps_both():
    both = {"delta": {"reasoning": "Hm"}, "message": {"content": "Hi", "reasoning": "Hm"}}
    reply, _ = read(CHAT.name, whole_chat(both | {"finish_reason": "stop"}))
    assert (text_of(reply.parts), reply.thinking) == ("Hi", "Hm")


def test_an_event_whose_type_is_only_in_its_name_is_read():
    body = b"".join(
        b"event: %s\n" % event["type"].encode() + frame(event | {"type": None})
        for event in RESPONSES.around(*HI)
    )
    assert taken(RESPONSES, body) == ("Hi", [])
