"""What the tests of a turn share."""

import asyncio
import json

from lastword_harness import Agent, Limits, Tool, create_session, events, reduce
from lastword_harness.testing import Say, ScriptedModel

ADD = ("add", {"a": 1, "b": 2})
CUT = Say("Half an ans", outcome="transport_closed")


def adder(runs=None, name="add", **options):
    """A tool that notes the id of each call that it runs."""

    async def execute(given, context):
        if runs is not None:
            runs.append(context.call_id)
        return given["a"] + given["b"]

    return Tool(name, {"type": "object", "required": ["a", "b"]}, execute, **options)


def hanging_tool():
    """With the events that tell when a call of it has started, and ended."""
    started, ended = asyncio.Event(), asyncio.Event()

    async def hang():
        started.set()
        try:
            await asyncio.Event().wait()
        finally:
            ended.set()

    return hang, started, ended


def scripted(*script, limits=None, **config):
    config.setdefault("tools", [adder()])
    limits = Limits(retry_backoff=0, **limits or {})
    return Agent(ScriptedModel(*script), limits=limits, **config)


def through_json(data):
    """As a strict store would keep it: in UTF-8, and with no NaN."""
    return json.loads(json.dumps(data, allow_nan=False, ensure_ascii=False).encode())


async def play(agent, text="Go", session=None, **options):
    """The events of a turn, and the session after it."""
    session = session or create_session("s")
    return await follow(agent.send(session, text, **options), session)


async def follow(turn, session):
    """Also insists that a reader who folds the events' JSON gets the turn's own session."""
    seen = [event async for event in turn]
    for event in seen:
        session = reduce(session, through_json(events.to_json(event)))
        assert through_json(session) == session
        assert_paired(session["messages"])
    assert session == turn.session
    assert of(seen, events.Done | events.Error) == seen[-1:]
    return seen, session


def of(seen, kind):
    return [event for event in seen if isinstance(event, kind)]


def stages(seen):
    return [event.stage for event in of(seen, events.Progress)]


def roles(messages):
    return [message["role"] for message in messages]


def parts(message, kind):
    content = message["content"]
    return [] if isinstance(content, str) else [p for p in content if p["type"] == kind]


def assert_paired(messages):
    """Each message's calls are answered by the next message, in order, and by nothing else."""
    owed = []
    for message in messages:
        assert [part["toolUseId"] for part in parts(message, "tool_result")] == owed
        owed = [part["id"] for part in parts(message, "tool_use")]
    assert not owed


def assert_settled(session):
    assert set(session) - {"branches", "replaced"} == {"id", "messages"}
    assert through_json(session) == session
    assert_paired(session["messages"])
