"""An agent that the settings declare, with what only its host needs to know."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from lastword.settings.fields import Target
from lastword_harness import Agent, McpServer, Tool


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
