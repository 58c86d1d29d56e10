"""Request bodies: valid for the official SDKs' types, and for the rules that types can't state."""

import json
import re

import pytest

from lastword_harness import HarnessError
from lastword_harness.content.files import image
from lastword_harness.models.base import ModelRequest, PromptBlock, ToolSpec
from lastword_harness.models.codecs import CODECS
from tests.harness.replies import ALL, CHAT, GEMINI, MESSAGES, RESPONSES, SOURCE, read
from tests.harness.requests import (
    TOOLS,
    TURNS,
    assistant,
    body_of,
    encode,
    text,
    tool_round,
    user,
    values,
)
from tests.support.request_types import BadRequestError, check_request

SYSTEM = [PromptBlock("One."), PromptBlock("Two.", ends_cache=True), PromptBlock("Three.")]


MINIMAL = {
    CHAT: (
        "/chat/completions",
        {"model": "m", "messages": [user()], "stream": True}
        | {"stream_options": {"include_usage": True}},
    ),
    RESPONSES: ("/responses", {"model": "m", "input": [user()], "store": False, "stream": True}),
    MESSAGES: (
        "/messages",
        {"model": "m", "messages": [user([text("Hi")])], "max_tokens": 4096, "stream": True},
    ),
    GEMINI: (
        "/models/m:streamGenerateContent",
        {"contents": [{"role": "user", "parts": [{"text": "Hi"}]}]},
    ),
}


@pytest.mark.parametrize("dialect", ALL)
def test_the_minimal_request(dialect):
    path, body = MINIMAL[dialect]
    wire = encode(dialect, [user()], tools=())
    assert (wire.path, wire.body) == (path, body)
    whole = CODECS[dialect].encode(ModelRequest(messages=[user()]), "m", SOURCE, stream=False)
    assert whole.body == {key: value for key, value in body.items() if "stream" not in key}
    assert (whole.path, whole.query) == (path.replace("streamG", "g"), "")
    check_request(dialect, whole.body)


@pytest.mark.parametrize("dialect", ALL)
@pytest.mark.parametrize(
    "spoil",
    [
        lambda body, turns: body.update(nonsense=1),
        lambda body, turns: body.update(tools="f"),
        lambda body, turns: turns[0].update(role="nonsense"),
        lambda body, turns: turns[-1].update(nonsense=1),
        lambda body, turns: turns.append(7),
        lambda body, turns: turns[0].pop("role"),
        lambda body, turns: turns[0].update({list(turns[0])[1]: [{"text": 7, "type": "text"}]}),
        lambda body, turns: body["tools"][0].update(nonsense=1),
    ],
)
def test_the_check_rejects_a_bad_body(dialect, spoil):
    body = body_of(dialect, [user(), *tool_round("a")])
    spoil(body, body[TURNS[dialect]])
    with pytest.raises(BadRequestError):
        check_request(dialect, body)


@pytest.mark.parametrize("dialect", ALL)
@pytest.mark.parametrize("thinking", [None, True, False, 2000, "low"])
@pytest.mark.parametrize("choice", [None, "auto", "none", "required", "f"])
def test_a_conversation_of_several_rounds_is_valid(dialect, thinking, choice):
    pictures = [image(b"\x89PNG...."), image("https://example.com/a.png")]
    messages = [user([text("Look"), *pictures]), *tool_round("a", "b"), *tool_round("c")]
    messages[-1]["content"][0]["isError"] = True
    messages += [assistant("Done."), user("More")]
    body = body_of(dialect, messages, system=SYSTEM, thinking=thinking, tool_choice=choice)
    for sent in ("iVBORy4uLi4=", "example.com/a.png", "Look", "Done.", "Three.", "Does it."):
        assert sent in json.dumps(body)
    assert bool(values(body, "tool_choice", "toolConfig")) == (choice is not None)


@pytest.mark.parametrize(
    ("dialect", "expected"),
    [
        (CHAT, {"max_tokens": 5000, "temperature": 0, "top_p": 1, "reasoning_effort": "low"}),
        (RESPONSES, {"max_output_tokens": 5000, "temperature": 0, "top_p": 1, "effort": "low"}),
        (MESSAGES, {"max_tokens": 5000, "temperature": 0, "top_p": 1, "budget_tokens": 2000}),
        (GEMINI, {"maxOutputTokens": 5000, "temperature": 0, "topP": 1, "thinkingBudget": 2000}),
    ],
)
def test_options_reach_the_body(dialect, expected):
    body = encode(dialect, [user()], max_tokens=5000, temperature=0, top_p=1, thinking=2000).body
    assert {key: values(body, key)[0] for key in expected} == expected


def test_stop_sequences():
    for dialect in (CHAT, MESSAGES, GEMINI):
        body = body_of(dialect, [user()], stop=["END"])
        assert values(body, "stop", "stop_sequences", "stopSequences") == [["END"]]
    with pytest.raises(HarnessError, match="stop sequences"):
        encode(RESPONSES, [user()], stop=["END"])


def test_extra_merges_adds_tools_and_removes():
    extra = {"tools": [{"type": "web_search"}], "reasoning": {"summary": None}, "store": None}
    body = body_of(RESPONSES, [user()], thinking="low", extra=extra)
    assert [tool["type"] for tool in body["tools"]] == ["function", "web_search"]
    assert (body["reasoning"], "store" in body) == ({"effort": "low"}, False)


def test_the_cache_mark_is_on_its_block():
    system = body_of(MESSAGES, [user()], system=SYSTEM)["system"]
    assert [block.get("cache_control") for block in system] == [None, {"type": "ephemeral"}, None]


HISTORIES = {
    "two users": [user("A"), user("B")],
    "user after tool": [user(), *tool_round("a"), user()],
    "blank texts": [user(""), assistant(" \n"), user(" "), *tool_round("a", output="")],
    "empty refusal": [user(), assistant("", outcome="refusal"), user()],
    "foreign ids": [user(), *tool_round("functions.f:0", "functions.f:1", "x" * 500, "é", "")],
    "repeated ids": [user(), *tool_round("a", "a"), *tool_round("a")],
    "made-up name": [user(), *tool_round("a", name="no such.tool" * 9)],
    "assistant first and last": [assistant("A"), user(), assistant("B"), assistant("C \n")],
    "half a surrogate pair": [user("\ud83d"), *tool_round("a", output="\udc00")],
    "foreign pause": [
        user(),
        assistant("", outcome="paused", native={"dialect": "", "source": "", "prefix": ""}),
    ],
}


@pytest.mark.parametrize("dialect", ALL)
@pytest.mark.parametrize("tools", [TOOLS, ()], ids=["tools", "no tools"])
@pytest.mark.parametrize("messages", HISTORIES.values(), ids=HISTORIES)
def test_any_history_gives_a_request_that_keeps_the_providers_rules(dialect, messages, tools):
    turns = body_of(dialect, messages, tools=tools)[TURNS[dialect]]
    json.dumps(turns, ensure_ascii=False).encode()
    said = values(turns, "text", "content", "output", "parts")
    assert all(it.strip() if isinstance(it, str) else it != [] for it in said)
    assert all(re.fullmatch(r"[\w-]{1,64}", name) for name in values(turns, "name"))

    roles = " ".join(turn.get("role", "tool") for turn in turns).replace("model", "assistant")
    assert roles.startswith("user")
    assert not roles.endswith("assistant")
    assert not re.search("user user|assistant assistant", roles)
    assert dialect != CHAT or "tool user" not in roles

    asked = values([t for t in turns if "output" not in t], "id", "call_id")
    answers = [t for t in turns if t.get("type") != "function_call"]
    assert asked == values(answers, "tool_call_id", "tool_use_id", "call_id")
    assert len(set(asked)) == len(asked)
    pattern = "[!-~]{1,40}" if dialect == CHAT else "[A-Za-z0-9_-]{1,64}"
    assert all(re.fullmatch(pattern, call_id) for call_id in asked)
    assert not (dialect == MESSAGES and asked and not tools)


THOUGHT = {"type": "thinking", "thinking": "Hm", "signature": "c2ln"}
OLD = {"id": "old", "name": "f"}
SIGNED = {
    CHAT: {
        "choices": [
            {
                "message": {
                    "reasoning_details": [{"type": "reasoning.encrypted", "data": "c2ln"}],
                    "tool_calls": [{"id": "old", "function": {"name": "f"}}],
                },
                "finish_reason": "tool_calls",
            }
        ]
    },
    RESPONSES: {
        "status": "completed",
        "output": [
            {"type": "reasoning", "id": "rs", "summary": [], "encrypted_content": "c2ln"},
            {"type": "function_call", "id": "fc", "call_id": "old", "name": "f", "arguments": ""},
        ],
    },
    MESSAGES: {
        "type": "message",
        "content": [THOUGHT, {"type": "tool_use", **OLD, "input": {}}],
        "stop_reason": "tool_use",
    },
    GEMINI: {
        "candidates": [
            {
                "content": {"parts": [{"functionCall": OLD, "thoughtSignature": "c2ln"}]},
                "finishReason": "STOP",
            }
        ]
    },
}


def after_signed_rounds(dialect):
    messages = [user()]
    for call_id in ("new1", "new2"):
        reply, _ = read(dialect, SIGNED[dialect], encode(dialect, messages).prefix)
        messages += tool_round(call_id, native=reply.native)
    return messages


@pytest.mark.parametrize("dialect", ALL)
def test_native_data_goes_back_only_to_its_source_and_with_the_sessions_ids(dialect):
    messages = after_signed_rounds(dialect)
    body = encode(dialect, messages).body
    sent = json.dumps(body)
    assert (sent.count("c2ln"), sent.count("new1"), sent.count('"old"')) == (2, 2, 0)
    if dialect != CHAT:  # OpenAI's types lack what other servers add
        check_request(dialect, body)
    assert "c2ln" not in json.dumps(body_of(dialect, messages, source="elsewhere/model"))
    for other in set(ALL) - {dialect}:
        assert "c2ln" not in json.dumps(body_of(other, messages))


def test_gemini_signs_the_first_of_foreign_calls_with_the_placeholder():
    parts = body_of(GEMINI, [user(), *tool_round("a", "b")])["contents"][1]["parts"]
    assert [p.get("thoughtSignature") for p in parts] == ["skip_thought_signature_validator", None]


def test_anthropic_thinking_goes_back_only_after_the_same_prefix():
    messages = after_signed_rounds(MESSAGES)
    assert "thinking" in body_of(MESSAGES, messages, thinking=2000)
    for body in (
        body_of(MESSAGES, messages, thinking=2000, system=SYSTEM),
        body_of(MESSAGES, messages, thinking=2000, tools=[ToolSpec("f", "Other.", {})]),
        body_of(MESSAGES, [user("Edited"), *messages[1:]], thinking=2000),
    ):
        assert not values(body, "thinking")  # neither the blocks, nor the option that demands them
    assert "thinking" in body_of(MESSAGES, [*messages, user()], thinking=2000, system=SYSTEM)


@pytest.mark.parametrize(
    ("options", "budget"),
    [({"max_tokens": 3000}, [1500]), ({"max_tokens": 900}, []), ({"tool_choice": "f"}, [])],
)
def test_anthropic_thinking_yields_to_a_limit_and_a_forced_tool(options, budget):
    assert values(body_of(MESSAGES, [user()], thinking=4000, **options), "budget_tokens") == budget


def test_a_paused_reply_goes_back_unchanged_until_its_turn_is_given_up():
    search = {"type": "server_tool_use", "id": "s", "name": "web_search", "input": {}}
    found = {"type": "web_search_tool_result", "tool_use_id": "s", "content": []}
    messages = [user()]
    for blocks, outcome in (([THOUGHT, text("Wait "), search], "paused"), ([found], "completed")):
        prefix = encode(MESSAGES, messages).prefix
        native = {"dialect": MESSAGES, "source": SOURCE, "prefix": prefix, "items": blocks}
        messages.append(assistant("Wait ", outcome=outcome, native=native))

    def replayed(*history):
        return body_of(MESSAGES, list(history))["messages"][1]["content"]

    assert replayed(*messages[:2]) == [THOUGHT, text("Wait "), search]
    assert replayed(*messages, user()) == [THOUGHT, text("Wait "), search, found]
    assert replayed(*messages[:2], user()) == [text("Wait")]
    assert replayed(user(), assistant("Wait \n", outcome="paused")) == [text("Wait")]
