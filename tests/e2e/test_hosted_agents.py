"""Hosted agents that delegate, give a typed result, and fail without telling a customer why."""

import json
from functools import partial

import pytest

from lastword_harness.frontends import FRONTENDS
from tests.e2e.conftest import chunk, unique
from tests.e2e.hosted import CANCELLED, COMPLETED, KEY, Site, calls, calls_with, ending, of, says
from tests.support.service import eventually
from tests.support.upstream import Reply

SECRET = "postgresql://shop:hunter2@db/shop"
MORE_TOOLS = f"""
import pydantic

from lastword_harness import Integration, Integrations, ToolError, tool


class Ticket(pydantic.BaseModel):
    priority: int


def crash(label: str) -> str:
    raise ConnectionError("{SECRET}")


def decline(label: str) -> str:
    raise ToolError("That order is closed.")


def picky(given):
    raise ConnectionError("{SECRET}")


def keyed(label: str, context: ToolContext) -> str:
    raise ConnectionError("{SECRET} " + context.key)


async def apologise(name, error):
    return "Please try later."


polite = Agent("local/m", tools=[crash], on_tool_error=apologise)
registry = Integrations([Integration("k", "K", tool(keyed), key_env="LOCAL_KEY")])
failing = [crash, decline, tool(lookup, needs_approval=picky), *registry.resolve(["k"]).tools]
clerk = Agent("local/small", tools=[crash, hang])
manager = Agent("local/m", tools=[clerk.as_tool("clerk", "Does the work.")])
"""
MORE_AGENTS = """
[agents.support]
model = "local/m"
delegates = ["billing", "support"]
max_depth = 2

[agents.billing]
model = "flaky/big"
description = "Handles refunds."
tools = ["tools.py:refund", "tools.py:whoami"]
needs_approval = ["refund"]

[agents.manager]
object = "tools.py:manager"

[agents.polite]
object = "tools.py:polite"

[agents.failing]
model = "local/m"
tools = ["tools.py:failing"]

[agents.typed]
model = "local/m"
output = "tools.py:Ticket"

[agents.schema]
model = "local/m"
output = {{ type = "object", required = ["priority"], properties.priority.type = "integer" }}

[agents.forgetful]
model = "local/m"
summarise = true
context_tokens = 400

[agents.patchy]
model = "local/m"
tools = ["tools.py:lookup"]
mcp = [{{ url = "{closed}/mcp", optional = true }}]
"""


@pytest.fixture(scope="module")
def site(tmp_path_factory, provider, closed_url):
    site = Site(tmp_path_factory.mktemp("site"), provider)
    for name, more in (("tools.py", MORE_TOOLS), ("site.toml", MORE_AGENTS)):
        with (site.folder / name).open("a") as file:
            file.write(more.format(closed=closed_url) if name == "site.toml" else more)
    return site


@pytest.fixture(scope="module")
def chat(site):
    with site.serve() as chat:
        chat.service.expects_tracebacks = True
        yield chat


def bodies(up):
    return [json.loads(request.body) for request in up.requests]


def test_a_delegates_approval_outlives_the_process_and_its_tool_runs_once(site, chat, up):
    session, label = unique(), unique()
    up.script(calls_with("billing", task="Refund it."), calls_with("refund", label=label))
    events = chat.turn(session, agent="support", message="My money back, please.")
    [asked] = [event for event in events if event["type"] == "approval_request"]
    assert (asked["name"], asked["input"], site.runs(label)) == ("refund", {"label": label}, 0)
    assert events[-1]["usage"]["input"] == 20
    first, second = bodies(up)
    assert first["tools"][0]["function"]["description"] == "Handles refunds."
    assert (second["model"], up.requests[1].target) == ("big", b"/flaky/v1/chat/completions")
    eventually(lambda: chat.service.total("deliveries_total", caller="billing", model="big"))

    up.script(says("Refunded."), says("It is on its way."))
    with site.serve() as other:
        events = other.turn(session, approval={"id": asked["id"], "approved": True})
    assert (ending(events), site.runs(label)) == (COMPLETED, 1)
    assert sorted(of(events, "tool_result", "output")) == ["Refunded.", "refunded"]
    assert [m["content"] for m in bodies(up)[-1]["messages"] if m["role"] == "tool"] == [
        "Refunded."
    ]
    assert chat.ask(session, approval={"id": asked["id"], "approved": True}).status_code == 409


@pytest.mark.parametrize("stream", [True, False])
def test_a_client_sees_a_delegates_calls_and_not_its_words(chat, up, stream):
    session = unique()
    thinking_aloud = Reply([chunk("Between us."), *calls("whoami").chunks])
    up.script(calls_with("billing", task="Refund it."), thinking_aloud, calls("refund"))
    reply = chat.ask(session, agent="support", message="Go", stream=stream)
    forms = [f"/api/sessions/{session}?format={form}" for form in FRONTENDS]
    for seen in (
        reply.text,
        str(chat.resume(session, 0).rest()),
        *(chat.get(f).text for f in forms),
    ):
        assert ("refund" in seen, "whoami" in seen, "Between us" in seen) == (True, True, False)


@pytest.mark.parametrize("stream", [True, False])
def test_no_client_sees_a_summary(chat, up, stream):
    session = unique()
    up.script(says("Noted."), *[says("The order is 7.")] * 2, says("Seven."))
    chat.turn(session, agent="forgetful", message="Order 7. " * 100)
    reply = chat.ask(session, message="Which? " * 50, stream=stream)
    assert "The order is 7." in bodies(up)[-1]["messages"][0]["content"]
    for seen in (reply.text, str(chat.session(session))):
        assert ("Seven." in seen, "The order is 7." in seen) == (True, False)


def test_each_call_of_a_delegate_is_counted_once_at_any_depth(chat, up):
    def counts():
        kinds = [("whoami", "ok"), ("refund", "ok"), ("refund", "denied"), ("billing", "ok")]
        total = partial(chat.service.total, "tool_calls_total", agent="support")
        return [total(tool=tool, result=result) for tool, result in kinds]

    session, before = unique(), counts()
    tasks = [calls_with(name, task="Refund it.") for name in ("support", "billing")]
    up.script(*tasks, calls("whoami"), calls("refund"), calls("refund"), says("Done."))
    events = chat.turn(session, agent="support", message="Go")
    for approved in (False, True):
        [id] = of(events, "approval_request", "id")
        events = chat.turn(session, approval={"id": id, "approved": approved})
    assert ending(events) == COMPLETED
    assert [now - then for now, then in zip(counts(), before, strict=True)] == [1] * 4


def test_an_agent_that_names_itself_is_stopped_by_max_depth(chat, up):
    up.script(*[calls_with("support", task="Again.")] * 2, *[says("Done.")] * 3)
    assert ending(chat.turn(unique(), agent="support", message="Go")) == COMPLETED
    assert ["tools" in body for body in bodies(up)] == [True, True, False, True, True]


def test_a_delegate_in_python_uses_the_upstreams_and_hides_its_exceptions(chat, up):
    up.script(calls_with("clerk", task="Work."), calls("crash"), says("No luck."), says("Sorry."))
    assert ending(chat.turn(unique(), agent="manager", message="Go")) == COMPLETED
    assert bodies(up)[2]["messages"][-1]["content"] == "crash failed: ConnectionError"
    assert dict(up.requests[1].headers)["authorization"] == f"Bearer {KEY}"
    eventually(lambda: chat.service.total("deliveries_total", caller="manager/clerk") == 2)


def test_stopping_a_turn_stops_its_delegate(site, chat, up):
    session, label = unique(), unique()
    up.script(calls_with("clerk", task="Work."), calls("hang", label))
    stream = chat.begin(session, agent="manager", message="Go")
    eventually(lambda: site.runs(label))
    chat.stop(session)
    assert (ending(stream.rest()), len(up.requests)) == (CANCELLED, 2)


@pytest.mark.parametrize("tool", ["crash", "lookup", "keyed"])
def test_an_exception_is_for_the_operator_and_only_its_type_for_anyone_else(chat, up, tool):
    session = unique()
    up.script(calls(tool), says("Sorry."))
    events = chat.turn(session, agent="failing", message="Go")
    assert of(events, "tool_result", "output") == [f"{tool} failed: ConnectionError"]
    assert "hunter2" not in json.dumps([events, chat.session(session), bodies(up)])
    title = f"tool {tool} raised\nTraceback"
    logged = eventually(lambda: chat.service.stderr.partition(title)[2])
    assert (SECRET in logged, "tools.py" in logged, KEY in logged) == (True, True, False)


def test_an_agent_can_give_its_own_words_for_an_exception(chat, up):
    up.script(calls("crash"), says("Sorry."))
    events = chat.turn(unique(), agent="polite", message="Go")
    assert of(events, "tool_result", "output") == ["Please try later."]
    eventually(lambda: "tool crash raised" in chat.service.stderr)


def test_a_tool_errors_words_are_passed_on_and_not_logged(chat, up):
    up.script(calls("decline"), says("Sorry."))
    events = chat.turn(unique(), agent="failing", message="Go")
    assert of(events, "tool_result", "output") == ["That order is closed."]
    assert "decline" not in chat.service.stderr


@pytest.mark.parametrize("agent", ["typed", "schema"])
def test_a_typed_result_is_corrected_and_ends_the_turn(chat, up, agent):
    up.script(calls_with("final_result", priority="high"), calls_with("final_result", priority=2))
    reply = chat.ask(unique(), agent=agent, message="Rate it.", stream=False).json()
    assert (reply["outcome"], reply["output"]) == ("completed", {"priority": 2})


def test_an_optional_server_that_is_down_is_left_out_logged_and_counted(chat, up):
    for _ in range(2):
        up.script(says("Hello."))
        assert ending(chat.turn(unique(), agent="patchy", message="Hi")) == COMPLETED
        assert [tool["function"]["name"] for tool in bodies(up)[-1]["tools"]] == ["lookup"]
    assert chat.service.total("mcp_left_out_total", agent="patchy") == 2
    assert eventually(lambda: chat.service.stderr.count("Its tools are left out")) == 1
