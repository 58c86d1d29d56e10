"""Run tool calls through a real agent, for the tests of each kind of tool."""

from lastword_harness import Agent, events
from lastword_harness.testing import Say, ScriptedModel


def agent_calling(tools, *calls, **settings):
    return Agent(ScriptedModel(Say(calls=calls), "Done."), tools=tools, **settings)


async def events_of(agent, **options):
    return [event async for event in agent.send(agent.create_session(), "Go.", **options)]


def only(kind, seen):
    return [event for event in seen if isinstance(event, kind)]


async def results_of(tools, *calls, **settings):
    """Each call's output and whether it is an error, in call order. The model must get the same."""
    agent = agent_calling(tools, *calls, **settings)
    seen = await events_of(agent)
    assert isinstance(seen[-1], events.Done), seen[-1]
    order = [use.id for use in only(events.ToolUse, seen)]
    results = sorted(only(events.ToolResult, seen), key=lambda result: order.index(result.id))
    sent = str(agent.model.calls[1].messages[-1])
    assert all(repr(result.output) in sent for result in results)
    return [(result.output, result.is_error) for result in results]


async def result_of(tool, given=None, **settings):
    [result] = await results_of([tool], (tool.name, given or {}), **settings)
    return result
