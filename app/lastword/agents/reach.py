"""Which agents and tools a client can get to, through an agent and its delegates."""

from collections.abc import Iterator, Mapping
from typing import TypeAlias

from lastword.agents.hosted import HostedAgent
from lastword.settings import SettingsError
from lastword_harness import Tool
from lastword_harness.delegation import Delegate

Agents: TypeAlias = Mapping[str, HostedAgent]


def refuse_ways_round(agents: Agents) -> None:
    """To reserve a tool in one agent is no use, if another runs it for anyone."""
    reserved = {
        (tool.name, str(tool.input_schema)): (tool, name)
        for name, hosted in agents.items()
        for agent in hosted.agent.reachable()
        for tool in agent.declared_tools
        if tool.approvers
    }
    for tool, holder in reserved.values():
        for name, hosted in agents.items():
            if hosted.is_public and _runs_for_anyone(hosted, tool, agents):
                raise SettingsError(
                    f"agents.{name}: any user could run {tool.name}, which agents.{holder} "
                    "reserves: set approvers or require_claims here, or rename a different tool"
                )


def _runs_for_anyone(first: HostedAgent, tool: Tool, agents: Agents) -> bool:
    """By a way on which no agent asks for claims, or reserves that tool or the next step."""
    ahead, seen = [first], {first.name}
    for hosted in ahead:
        own = {each.name: each for each in hosted.agent.declared_tools}
        same = own.get(tool.name)
        if hosted.require_claims or (same and same.approvers):
            continue
        if same and same.input_schema == tool.input_schema:
            return True
        for name, other in hosted.delegates.items():
            other = agents[other] if isinstance(other, str) else other
            if other.name not in seen and not own[name].approvers:
                seen.add(other.name)
                ahead.append(other)
    return False


def reached(hosted: HostedAgent, agents: Agents) -> Iterator[str]:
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
