"""Replies of every odd shape that servers send, through the auditor and the assemblers."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from lastword_harness.content.messages import text_of
from lastword_harness.models.refusals import is_overflow
from tests.harness.replies import ALL, CHAT, GEMINI, MESSAGES, RESPONSES, calls, read, shown


def chat(*deltas, end="stop"):
    chunks = [{"choices": [{"index": 0, "delta": delta}]} for delta in deltas]
    return [*chunks, {"choices": [{"index": 0, "delta": {}, "finish_reason": end}]}]


def fragment(name=None, arguments=None, **where):
    return {"tool_calls": [{**where, "function": {"name": name, "arguments": arguments}}]}


def responses(*events, output=()):
    named = [{"type": f"response.{name}", **fields} for name, fields in events]
    end = {"type": "response.completed", "response": {"output": list(output)}}
    return [{"type": "response.created", "response": {}}, *named, end]


def item(index, whole, *between):
    at = {"output_index": index}
    return [
        ("output_item.added", {**at, "item": {"type": whole["type"]}}),
        *((name, at | fields) for name, fields in between),
        ("output_item.done", {**at, "item": whole}),
    ]


def function_call(call_id="c", arguments="{}", **more):
    return {"type": "function_call", "call_id": call_id, "name": "f", "arguments": arguments} | more


def said(text, **more):
    content = [{"type": "output_text", "text": text, "annotations": []}]
    return {"type": "message", "role": "assistant", "content": content} | more


def messages(*blocks, end="end_turn"):
    events = [{"type": "message_start", "message": {"content": []}}]
    for index, (start, *deltas) in enumerate(blocks):
        events.append({"type": "content_block_start", "index": index, "content_block": start})
        events += [{"type": "content_block_delta", "index": index, "delta": d} for d in deltas]
        events.append({"type": "content_block_stop", "index": index})
    stop = {"type": "message_delta", "delta": {"stop_reason": end}}
    return [*events, stop, {"type": "message_stop"}]


def gemini(*parts, end="STOP"):
    chunks = [{"candidates": [{"content": {"parts": [part]}}]} for part in parts]
    return [*chunks, {"candidates": [{"finishReason": end}]}]


def partial(path, **value):
    return {"functionCall": {"partialArgs": [{"jsonPath": path, **value}], "willContinue": True}}


def text_stream(dialect, pieces):
    deltas = [("output_text.delta", {"delta": piece}) for piece in pieces]
    part = [("content_part.added", {}), *deltas, ("content_part.done", {})]
    return {
        CHAT: chat(*({"content": piece} for piece in pieces)),
        RESPONSES: responses(*item(0, {"type": "message"}, *part)),
        MESSAGES: messages([{"type": "text", "text": ""}, *({"text": p} for p in pieces)]),
        GEMINI: gemini(*({"text": piece} for piece in pieces)),
    }[dialect]


@pytest.mark.parametrize("dialect", ALL)
@given(text=st.text(min_size=1), size=st.integers(1, 4))
def test_text_can_be_split_anywhere_even_inside_a_surrogate_pair(dialect, text, size):
    text += "😀😀"
    units = text.encode("utf-16-le")
    pieces = [units[at : at + 2 * size] for at in range(0, len(units), 2 * size)]
    pieces = [piece.decode("utf-16-le", "surrogatepass") for piece in pieces]
    reply, deltas = read(dialect, text_stream(dialect, pieces))
    assert (reply.outcome, reply.native) == ("completed", None)
    assert text_of(reply.parts) == shown(deltas, "text") == text


USE = {"type": "tool_use", "id": "c", "name": "f", "input": {"a": 1}}
WHOLE_CHAT = {"content": "Hi", **fragment("f", '{"a":1}', id="c")}
WHOLE_MESSAGE = {"content": [{"type": "text", "text": "Hi"}, USE], "stop_reason": "tool_use"}
WHOLE_OUTPUT = [said("Hi"), function_call(arguments='{"a":1}')]
WHOLE_PARTS = [{"text": "Hi"}, {"functionCall": {"id": "c", "name": "f", "args": {"a": 1}}}]


@pytest.mark.parametrize(
    ("dialect", "body"),
    [
        (CHAT, {"choices": [{"message": WHOLE_CHAT, "finish_reason": "tool_calls"}]}),
        (RESPONSES, {"object": "response", "status": "completed", "output": WHOLE_OUTPUT}),
        (RESPONSES, responses(output=WHOLE_OUTPUT)),
        (RESPONSES, responses(*item(0, WHOLE_OUTPUT[0]), *item(1, WHOLE_OUTPUT[1]))),
        (RESPONSES, responses(*item(1, WHOLE_OUTPUT[1]), *item(0, WHOLE_OUTPUT[0]))),
        (RESPONSES, responses(*item(0, WHOLE_OUTPUT[0]), output=WHOLE_OUTPUT)),
        (MESSAGES, {"type": "message", **WHOLE_MESSAGE}),
        (MESSAGES, [{"type": "message_start", "message": WHOLE_MESSAGE}, {"type": "message_stop"}]),
        (MESSAGES, messages(*([block] for block in WHOLE_MESSAGE["content"]), end="tool_use")),
        (GEMINI, {"candidates": [{"content": {"parts": WHOLE_PARTS}, "finishReason": "STOP"}]}),
    ],
)
def test_a_reply_that_comes_without_deltas(dialect, body):
    reply, deltas = read(dialect, body)
    assert reply.parts == [{"type": "text", "text": "Hi"}, USE]
    assert (reply.outcome, reply.native, shown(deltas, "text")) == ("tool_use", None, "Hi")
    assert "call" in dict(deltas)


ONE, TWO = ("a", "f", {"x": 1}), ("b", "g", {})
CHAT_CALLS = {
    "interleaved": (
        [
            fragment("f", '{"x"', id="a", index=0),
            fragment("g", "", id="b", index=1),
            fragment(None, ":1}", index=0),
        ],
        [ONE, TWO],
    ),
    "no index": (
        [fragment("f", '{"x"', id="a"), fragment(None, ":1}"), fragment("g", "null", id="b")],
        [ONE, TWO],
    ),
    "same index": (
        [fragment("f", '{"x":1}', id="a", index=0), fragment("g", "{}", id="b", index=0)],
        [ONE, TWO],
    ),
    "rotating id": (
        [fragment("f", '{"x"', id="a", index=1), fragment("", ":1}", id="z", index=1)],
        [ONE],
    ),
    "repeated name": (
        [fragment("f", '{"x"', id="a", index=0), fragment("f", ":1}", id="", index=0)],
        [ONE],
    ),
    "object": ([fragment("f", {"x": 1}, id="a"), fragment(index=5)], [ONE]),
    "no id": ([fragment("f", "{}"), fragment("f", "{}")], [("", "f", {})] * 2),
    "legacy": ([{"function_call": {"name": "f", "arguments": "{}"}}], [("", "f", {})]),
}


@pytest.mark.parametrize(("deltas", "expected"), CHAT_CALLS.values(), ids=CHAT_CALLS)
def test_chat_tool_calls(deltas, expected):
    reply, _ = read(CHAT, chat(*deltas))
    assert (reply.outcome, calls(reply), reply.native) == ("tool_use", expected, None)


@pytest.mark.parametrize("arguments", ["[1]", '"x"', '{"x":1e999}'])
def test_arguments_that_no_tool_can_take_fail_the_whole_round(arguments):
    reply, _ = read(CHAT, chat(fragment("f", "{}", id="a"), fragment("g", arguments, id="b")))
    assert (reply.outcome, reply.parts) == ("invalid", ())


@pytest.mark.parametrize(
    ("end", "outcome"), [("content_filter", "refusal"), ("length", "incomplete")]
)
def test_what_cannot_be_read_hides_no_refusal_and_no_token_limit(end, outcome):
    reply, _ = read(CHAT, chat(fragment("f", "[1]", id="a"), end=end))
    assert (reply.outcome, reply.parts, reply.failure.retryable) == (outcome, (), False)


def test_cut_arguments_are_not_repaired():
    cut = partial("$.x", stringValue="ab", willContinue=True)
    for dialect, events in {
        CHAT: chat(fragment("f", '{"x":"ab', id="a"), end="length"),
        MESSAGES: messages([USE, {"partial_json": '{"x":"ab'}], end="max_tokens"),
        GEMINI: gemini({"functionCall": {"name": "f"}}, cut, end="MAX_TOKENS"),
    }.items():
        reply, _ = read(dialect, events)
        assert (reply.outcome, reply.parts) == ("incomplete", [])


def test_chat_reads_only_the_first_choice():
    other = {"index": 1, "delta": {"content": "No"}, "finish_reason": "stop"}
    reply, _ = read(CHAT, [{"choices": [other]}, *chat({"content": "Yes"})])
    assert text_of(reply.parts) == "Yes"


def test_chat_content_lists_and_refusals():
    thought = {"type": "thinking", "thinking": [{"type": "text", "text": "Hm"}]}
    reply, _ = read(CHAT, chat({"content": [thought, {"type": "text", "text": "Hi"}]}))
    assert (text_of(reply.parts), reply.thinking) == ("Hi", "Hm")
    reply, _ = read(CHAT, chat({"refusal": "N"}, {"refusal": "o"}))
    assert (reply.outcome, text_of(reply.parts)) == ("refusal", "No")


def test_chat_keeps_reasoning_content_only_with_calls_and_then_even_if_empty():
    reply, _ = read(CHAT, chat({"reasoning_content": "Hm"}, {"content": "Hi"}))
    assert (reply.thinking, reply.native) == ("Hm", None)
    reply, _ = read(CHAT, chat({"reasoning_content": ""}, fragment("f", id="a")))
    assert reply.native["items"] == [{"reasoning_content": ""}]


def test_chat_joins_the_pieces_of_a_reasoning_detail():
    kind = {"type": "reasoning.text", "index": 0}
    pieces = [{"text": "H", "signature": ""}, {"text": "m"}, {"signature": "s"}, {"text": "2"}]
    deltas = [{"reasoning": p.get("text"), "reasoning_details": [kind | p]} for p in pieces]
    reply, _ = read(CHAT, chat(*deltas, {"content": "Hi"}))
    details = [kind | {"text": "Hm", "signature": "s"}, kind | {"text": "2"}]
    assert (reply.thinking, reply.native["items"]) == ("Hm2", [{"reasoning_details": details}])


def test_responses_with_rotating_ids_or_no_index():
    delta = ("function_call_arguments.delta", {"item_id": "2", "delta": '{"x":1}'})
    rotating = item(0, function_call("a", "", id="3"), delta)
    by_id = [
        ("output_item.added", {"item": function_call("a", "")}),
        ("output_item.added", {"item": function_call("b", "")}),
        ("function_call_arguments.delta", {"item_id": "a", "delta": '{"x":1}'}),
        ("output_item.done", {"item": function_call("b", "")}),
        ("output_item.done", {"item": function_call("a", "")}),
    ]
    assert calls(read(RESPONSES, responses(*rotating, output=[function_call("z")]))[0]) == [ONE]
    assert calls(read(RESPONSES, responses(*by_id))[0]) == [ONE, ("b", "f", {})]


def test_responses_runs_no_call_that_the_provider_ran():
    ran = [function_call("a"), {"type": "function_call_output", "call_id": "a", "output": "1"}]
    reply, _ = read(RESPONSES, responses(output=[*ran, function_call("b")]))
    assert calls(reply) == [("b", "f", {})]


def test_responses_runs_no_call_beside_one_that_it_cannot_answer():
    output = [function_call(), {"type": "local_shell_call", "call_id": "s"}]
    reply, _ = read(RESPONSES, responses(output=output))
    assert "can't run" in reply.failure.message


def test_responses_drops_reasoning_that_is_only_a_reference():
    output = [{"type": "reasoning", "id": "rs", "summary": []}, said("Hi", id="m", phase="x")]
    reply, _ = read(RESPONSES, responses(output=output))
    kept = {"type": "message", "role": "assistant", "content": "Hi", "phase": "x"}
    assert reply.native["items"] == [kept]


def test_anthropic_keeps_server_blocks_whole_and_runs_none():
    search = {"type": "server_tool_use", "id": "s", "name": "web_search", "input": {}}
    reply, _ = read(
        MESSAGES,
        messages(
            [{"type": "thinking", "thinking": ""}, {"thinking": "Hm"}, {"signature": "sig"}],
            [search, {"partial_json": '{"q"'}, {"partial_json": ":1}"}],
            [{"type": "text", "text": ""}],
            [{"type": "text", "text": ""}, {"citation": {"url": "u"}}, {"text": "Hi"}],
            end="pause_turn",
        ),
    )
    assert (reply.outcome, reply.thinking, calls(reply)) == ("paused", "Hm", [])
    assert reply.native["items"] == [
        {"type": "thinking", "thinking": "Hm", "signature": "sig"},
        search | {"input": {"q": 1}},
        {"type": "text", "text": "Hi", "citations": [{"url": "u"}]},
    ]


def test_gemini_builds_partial_arguments():
    reply, _ = read(
        GEMINI,
        gemini(
            {"functionCall": {"name": "f", "willContinue": True}, "thoughtSignature": "c2ln"},
            partial("$.a[0].b", stringValue="x", willContinue=True),
            partial("$.a[0].b", stringValue="y"),
            partial("$.a[1]", numberValue=0),
            partial("$['c.d']", boolValue=False),
            partial("$.e", nullValue=None),
            {"functionCall": {}},
            {"functionCall": {"name": "g"}},
        ),
    )
    arguments = {"a": [{"b": "xy"}, 0], "c.d": False, "e": None}
    assert json.dumps(calls(reply)) == json.dumps([("", "f", arguments), ("", "g", {})])
    assert [part.get("thoughtSignature") for part in reply.native["items"]] == ["c2ln", None]


@pytest.mark.parametrize("path", ["$.a[999999999999]", "a", "$", "$[0]", "$.a..b"])
def test_gemini_refuses_a_path_that_makes_no_sense(path):
    events = gemini({"functionCall": {"name": "f"}}, partial(path, numberValue=1))
    assert read(GEMINI, events)[0].outcome == "invalid"


def test_gemini_leaves_a_signature_on_its_own_part():
    signed = {"text": "", "thoughtSignature": "c2ln"}
    thought = {"text": "Hm", "thought": True}
    reply, _ = read(GEMINI, gemini(thought, {"text": "H"}, {"text": "i"}, signed, {"text": "!"}))
    assert reply.native["items"] == [thought, {"text": "Hi"}, signed, {"text": "!"}]
    assert (text_of(reply.parts), reply.thinking) == ("Hi!", "Hm")


@pytest.mark.parametrize(
    ("error_type", "message", "expected"),
    [
        ("context_length_exceeded", "", True),
        ("", "Your input exceeds the context window of this model.", True),
        ("", "This model's maximum context length is 4096 tokens.", True),
        ("", "The prompt (length 9000) is longer than the maximum model length of 8192.", True),
        ("invalid_request_error", "prompt is too long: 213462 tokens > 200000 maximum", True),
        ("", "input length and `max_tokens` exceed context limit: 199000 + 4096 > 200000", True),
        ("", "The input token count (1196265) exceeds the maximum number of tokens", True),
        ("", "the request exceeds the available context size, try increasing it", True),
        ("rate_limit_exceeded", "Request too large on tokens per min (TPM)", False),
        ("", "Too many tokens, please wait before trying again.", False),
        ("", "context deadline exceeded", False),
        ("", "max_tokens: 99999 > 64000, which is the maximum allowed", False),
    ],
)
def test_context_overflow_is_told_from_other_errors(error_type, message, expected):
    assert is_overflow(error_type, message) == expected


@pytest.mark.parametrize("arguments", ["", '{"order":', '{"order": 7}'])
def test_a_call_that_claude_withdraws_is_never_run(arguments):
    call = {"type": "tool_use", "id": "c", "name": "refund", "input": {}}
    delta = {"type": "input_json_delta", "partial_json": arguments}
    events = messages((call, delta), ({"type": "text", "text": "Nine."},))
    next(e for e in events if e["type"] == "content_block_stop")["incomplete"] = True
    reply, _ = read(MESSAGES, events)
    assert (reply.outcome, calls(reply), text_of(reply.parts)) == ("completed", [], "Nine.")
