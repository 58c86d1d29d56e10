"""What a page brings beside its messages: tools, context, and what happened on a surface."""

import json

import httpx
import pytest

from tests.e2e.conftest import unique
from tests.e2e.hosted import refusal
from tests.e2e.shop_agent import calls, heard, says, shop
from tests.support.service import PATIENCE

SETTINGS = """
max_message_length = 1000

[agents.open]
model = "shop/m"
tools = ["tests.e2e.shop_agent:refund"]
page_tools = true
page_context = true

[agents.closed]
model = "shop/m"
page_tools = false
"""
SUGGEST = {
    "tools": [{"name": "copilotkitSuggest"}],
    "forwardedProps": {
        "toolChoice": {"type": "function", "function": {"name": "copilotkitSuggest"}}
    },
}
PRESS = {"name": "pay", "surfaceId": "card", "context": {"n": 1}}
PAY = 'On surface "card", I chose "pay". Its data: {"n": 1}'


@pytest.fixture(scope="module")
def post(provider):
    with shop(provider, SETTINGS) as server, httpx.Client(timeout=PATIENCE) as client:
        yield lambda agent, body: client.post(f"{server.url}/api/chat?agent={agent}", json=body)


def asked(id, text):
    return {"id": id, "role": "user", "content": text}


def run(*before, **fields):
    messages = [*before, asked("m1", "Hello")]
    return {"threadId": unique(), "runId": unique(), "messages": messages, **fields}


def chat(*before, parts=({"type": "text", "text": "Hello"},), **fields):
    messages = [*before, {"id": "m1", "role": "user", "parts": parts}]
    return {"id": unique(), "messages": messages, **fields}


def pressing(action):
    return {"forwardedProps": {"a2uiAction": {"userAction": action}}}


def happened(data):
    return [{"type": "data-clientMessage", "data": data}]


WITH_CONTEXT = [
    run({"id": "s", "role": "developer", "content": "Two."}, context=[{"value": "One."}]),
    chat({"id": "s", "role": "system", "parts": [{"type": "text", "text": "Two."}]}, system="One."),
]


@pytest.mark.parametrize("body", WITH_CONTEXT)
def test_context_joins_the_prompt(post, up, body):
    up.script(says("Hi."))
    assert "x-lastword-warning" not in post("open", body).headers
    prompt, _ = up.requests[0].json()["messages"]
    assert prompt["content"].endswith("One.\n\nTwo.")


@pytest.mark.parametrize(
    ("agent", "body", "names"),
    [
        ("default", chat(tools={"a b": 7}, system=7, config={"a": 1}), "tools system config"),
        ("closed", run(tools=[{"name": "a b"}], context=7, state=[1]), "tools context state"),
        ("default", run(forwardedProps={"toolChoice": "none"}), "forwardedProps.toolChoice"),
        ("default", run(tools=[], context=[], state={}, forwardedProps={}), ""),
        ("default", chat(tools={}, metadata={}), ""),
    ],
)
def test_what_is_not_taken_is_named_and_not_judged(post, up, agent, body, names):
    up.script(says("Hi."))
    reply = post(agent, body)
    assert "Hi." in reply.text
    assert reply.headers.get("x-lastword-warning", "").split("'")[1::2] == names.split()


@pytest.mark.parametrize(
    ("agent", "body", "status", "words"),
    [
        ("open", chat(system="x" * 1001), 413, "max_message_length"),
        ("open", run(context=[{"value": "x" * 600}] * 2), 413, "max_message_length"),
        ("open", chat(system=["x"]), 400, "system: "),
        ("open", run(context=[{"value": 7}]), 400, "context.0.value: "),
        ("open", chat(tools=["pick"]), 400, "tools: "),
        ("open", chat(tools={f"t{n}": {} for n in range(257)}), 400, "at most 256"),
        ("open", chat(tools={"a b": {}}), 400, "tools.a b: "),
        ("open", chat(tools={"pick": {"parameters": {"required": 7}}}), 400, "tool pick"),
        ("open", chat(tools={"refund": {}}), 400, "the server has a tool called 'refund'"),
        ("open", run(**pressing({"name": "pay"})), 400, "userAction: surfaceId"),
        ("open", run(**pressing(PRESS | {"context": "x" * 1000})), 413, "max_message_length"),
        ("open", chat(parts=happened({"kind": "surfaceAction"})), 400, "surfaceId"),
        ("closed", run(**SUGGEST), 400, "page_tools"),
        ("open", run(**SUGGEST, messages=[]), 400, "messages: "),
        ("open", run(asked("m0", "x" * 1001), **SUGGEST), 413, "max_message_length"),
        ("open", run(**SUGGEST, messages=[asked("m" * 201, "Hi")]), 400, "messages.0.id: "),
    ],
)
def test_a_bad_part_is_refused(post, up, agent, body, status, words):
    reply = post(agent, body)
    assert (refusal(reply)[0], up.requests) == (status, [])
    assert words in reply.json()["error"]["message"]


@pytest.mark.parametrize(
    "tools", [{"pick": {"parameters": {}}}, {"search": True}, {"web": {"on": 1}}]
)
def test_no_tools_field_begins_the_conversation_anew(post, up, tools):
    up.script(says("Hi."))
    first = chat(trigger="submit-message", metadata={}, tools=tools)
    post("default", first)
    post("default", first | {"messages": [first["messages"][0] | {"id": "m2"}]})
    assert len(heard(up)) == 3


def test_an_action_runs_once_and_another_press_again(post, up):
    up.script(says("Paid."))
    first = run(messages=[], **pressing(PRESS | {"timestamp": "1"}))
    for body in (first, first | {"runId": "again"}, first | pressing(PRESS)):
        post("default", body)
    assert heard(up) == [("user", PAY), ("assistant", "Paid."), ("user", PAY)]
    assert len(up.requests) == 2


def test_words_that_come_with_an_action_are_one_message(post, up):
    up.script(says("Paid."))
    action = {"kind": "surfaceAction", "surfaceId": "card", "action": "pay", "context": {"n": 1}}
    parts = [{"type": "text", "text": "Hello"}, *happened(action)]
    for body in (run(**pressing(PRESS)), chat(parts=parts)):
        post("default", body)
        assert heard(up) == [("user", f"Hello\n\n{PAY}")]
    assert post("default", chat(parts=happened({"kind": "ack", "actionId": "a"}))).is_success
    assert len(up.requests) == 2


@pytest.mark.parametrize("tool", ["locate", "refund"])
def test_an_action_that_came_with_words_is_not_run_again_by_what_follows(post, up, tool):
    up.script(calls(tool), says("Done."))
    first = run(**pressing(PRESS | {"timestamp": "1"}))
    result = {"id": "t", "role": "tool", "toolCallId": "locate", "content": "Oslo"}
    approval = {"interruptId": "refund", "status": "resolved", "payload": True}
    answer = {"resume": [approval]} if tool == "refund" else {"messages": [result]}
    post("default", first)
    post("default", first | answer)
    told = "Refunded 7." if tool == "refund" else "Oslo"
    assert heard(up) == [("user", f"Hello\n\n{PAY}"), ("assistant", ""), ("tool", told)]
    post("default", first | pressing(PRESS | {"timestamp": "2"}))
    assert heard(up)[-1] == ("user", PAY)


def test_a_request_for_suggestions_can_run_no_tool_of_the_agents(post, up):
    up.script(calls("refund"), calls("copilotkitSuggest"))
    lines = post("open", run(**SUGGEST)).text.split("\n\n")
    assert "Refunded" not in str(lines)
    assert json.loads(lines[-2][6:])["outcome"]["pendingToolCallIds"] == ["copilotkitSuggest"]
