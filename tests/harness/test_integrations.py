import json
import logging
import sqlite3
from urllib.parse import urlencode

import pytest

from lastword_harness import (
    HarnessError,
    Integration,
    Integrations,
    Limits,
    Tool,
    ToolContext,
    ToolError,
    events,
    http_tool,
    tool,
)
from lastword_harness.errors import NoResultError, NotRunError
from tests.harness.tool_turns import agent_calling, events_of, only, result_of
from tests.support.upstream import Reply, Upstream

KEY = 'hunter2/"é+hunter2'


def plain(id, name=None, key_env=None):
    return Integration(id, id.title(), tool(lambda: id, name=name or id), key_env)


def keyed(made, env):
    [resolved] = Integrations([Integration("x", "X", made, "KEY")]).resolve(["x"], env).tools
    return resolved


def test_duplicates_are_refused_and_change_nothing():
    registry = Integrations()
    first = registry.register(plain("maps"))
    with pytest.raises(HarnessError, match="the id 'maps'"):
        registry.register(plain("maps", "other"))
    with pytest.raises(HarnessError, match="'maps' and 'atlas' both have a tool called maps"):
        registry.register(plain("atlas", "maps"))
    assert (registry.list(), registry.get("maps"), registry.get("atlas")) == ([first], first, None)


def test_whatever_is_dropped_has_a_reason():
    numbered = [f"n{n}" for n in range(16)]
    registry = Integrations([plain("maps", key_env="MAPS_KEY"), *map(plain, numbered)])
    tools, dropped = registry.resolve(["typo", "maps", "n0", *numbered], {"MAPS_KEY": ""})
    assert [made.name for made in tools] == numbered[:15]
    assert dropped == {
        "typo": "it is not registered",
        "maps": "MAPS_KEY is not set",
        "n15": "only 16 integrations can be enabled",
    }


async def test_the_key_is_read_at_each_call(monkeypatch):
    keys = []

    def note(context: ToolContext):
        keys.append(context.key)

    monkeypatch.setenv("KEY", "old")
    made = keyed(tool(note), None)
    monkeypatch.setenv("KEY", "new\n")
    await result_of(made)
    monkeypatch.delenv("KEY")
    assert await result_of(made) == ("note is not available: its key is no longer set.", True)
    assert keys == ["new"]


def throw(error, cause=None):
    raise error from cause


@pytest.mark.parametrize(
    "leak",
    [
        lambda context: context.key,
        lambda context: {context.key: [context.key]},
        lambda context: json.dumps(context.key),
        lambda context: urlencode({"key": context.key}),
        lambda context: context.surface(context.key, json.dumps(context.key)),
        lambda context: throw(ToolError(context.key)),
        lambda context: throw(KeyError(context.key)),
        lambda context: throw(SystemExit(context.key)),
        lambda context: throw(RuntimeError("failed"), ValueError(context.key)),
    ],
)
async def test_the_key_reaches_no_model_event_or_log(leak, caplog):
    def careless(context: ToolContext):
        return leak(context)

    caplog.set_level(logging.DEBUG)
    agent = agent_calling([keyed(tool(careless), {"KEY": KEY})], ("careless", {}))
    everything = f"{await events_of(agent)} {agent.model.calls} {caplog.text}"
    assert "[redacted]" in everything
    assert "hunter2" not in everything


async def test_a_cut_leaves_no_part_of_the_key():
    def careless(context: ToolContext):
        return f"key: {context.key}"

    made = keyed(tool(careless), {"KEY": KEY})
    output, _ = await result_of(made, limits=Limits(max_tool_output=12))
    assert output.startswith("key: [redact\n")


async def test_an_endpoint_gets_the_key_in_a_header():
    with Upstream() as server:
        server.script(Reply(["Bad key k-1"], status=401))
        made = http_tool("find", server.url, headers=lambda context: {"x-key": context.key})
        seen = await events_of(agent_calling([keyed(made, {"KEY": "k-1"})], ("find", {})))
        assert server.requests[0].headers["x-key"] == "k-1"
    assert only(events.ToolResult, seen)[0].output.endswith("HTTP 401. Bad key [redacted]")


@pytest.mark.parametrize("kind", [NotRunError, NoResultError])
async def test_an_error_still_says_whether_the_call_ran(kind):
    def pay(context: ToolContext):
        raise kind(f"Key {context.key}")

    env, context = {"KEY": KEY}, ToolContext(session_id="s", call_id="c")
    made = keyed(tool(pay), env)
    with pytest.raises(kind, match=r"Key \[redacted\]"):
        await made.execute({}, context)
    env.clear()
    with pytest.raises(NotRunError):
        await made.execute({}, context)


async def test_a_result_is_read_in_the_thread_of_its_tool():
    def find(given, context):
        return sqlite3.connect(":memory:").execute("select 7 as id")

    made = keyed(Tool("find", {}, find), {"KEY": KEY})
    assert await result_of(made) == ('[{"id":7}]', False)
