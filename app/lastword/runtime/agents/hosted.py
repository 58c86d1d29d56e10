"""An agent that the settings declare, and what a client can get to through it."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypeAlias

from lastword.settings import SettingsError
from lastword.settings.fields import Target
from lastword_harness import Agent, McpServer, Tool
from lastword_harness.run.delegation import Delegate


@dataclass(frozen=True)
class HostedAgent:
    name: str
    agent: Agent
    target: Target | None  # None if it brings a model of its own
    reset_step: bool = False
    declared_servers: Sequence[McpServer] = ()  # by the settings, and not in Python
    page_tools: bool | None = None
    page_context: bool = False
    require_claims: Mapping[str, Any] | None = None
    # By the name of its tool: a declared agent's name, or an agent that exists only in Python.
    delegates: Mapping[str, "str | HostedAgent"] = field(default_factory=dict)
    source: Agent | None = None  # the `object`, before the settings changed it
    is_guarded: bool = False  # the settings limit who may use it, or add an approval
    is_public: bool = False  # clients may ask it, and not only other agents

    @cached_property
    def runs_in_browser(self) -> frozenset[str]:
        return frozenset(t.name for t in self.agent.declared_tools if t.execute is None)

    @cached_property
    def approvers(self) -> list[Mapping[str, Any]]:
        """Its tools' rules, and those of its delegates that exist only in Python."""
        servers = (t for t in self.agent.tools if isinstance(t, McpServer))
        holders: list[Tool | McpServer] = [*self.agent.declared_tools, *servers]
        inner = (other for other in self.delegates.values() if isinstance(other, HostedAgent))
        own = [holder.approvers for holder in holders if holder.approvers]
        return own + [rule for other in inner for rule in other.approvers]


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
