"""Which agents and tools a client can get to, through an agent and its delegates."""

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, TypeAlias

from lastword.settings import SettingsError
from lastword_harness import Tool
from lastword_harness.delegation import Delegate

if TYPE_CHECKING:
    from lastword.agents.hosted import HostedAgent

Agents: TypeAlias = Mapping[str, "HostedAgent"]


def refuse_ways_round(agents: Agents) -> None:
    """To reserve a tool in one agent is no use, if another runs it for anyone."""
    tools = ((tool, name) for name, it in agents.items() for tool in it.agent.declared_tools)
    reserved = {tool.name: (tool.spec, name) for tool, name in tools if tool.approvers}
    for name, hosted in agents.items():
        for tool in _open_tools(hosted, agents, ()) if hosted.is_public else ():
            if (found := reserved.get(tool.name)) and found[0] == tool.spec:
                raise SettingsError(
                    f"agents.{name}: any user could run {tool.name}, which agents.{found[1]} "
                    "reserves: set approvers for it here too, or require_claims"
                )


def _open_tools(hosted: "HostedAgent", agents: Agents, above: tuple[str, ...]) -> Iterator[Tool]:
    """Its own and its delegates', that need neither an approver nor claims."""
    if hosted.require_claims or hosted.name in above:
        return
    reserved = {tool.name for tool in hosted.agent.declared_tools if tool.approvers}
    for tool in (tool for tool in hosted.agent.declared_tools if not tool.approvers):
        yield tool
        if other := hosted.delegates.get(tool.name):
            other = agents[other] if isinstance(other, str) else other
            theirs = _open_tools(other, agents, (*above, hosted.name))
            yield from (each for each in theirs if each.name not in reserved)


def reached(hosted: "HostedAgent", agents: Agents) -> Iterator[str]:
    """The declared agents that are this one's delegates, by name or behind an approval."""
    for given in hosted.agent.tools:
        if isinstance(given, Delegate):
            other = hosted.delegates[given.name]
            if not isinstance(other, str):
                yield from reached(other, agents)
            found = given.find_agent()
            for name, declared in agents.items():
                is_it = declared.agent is found or (
                    given.needs_approval and declared.source is found
                )
                if is_it and name != hosted.name:
                    yield name
