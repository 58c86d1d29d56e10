"""Makes a declared agent ready for one turn in the service, and likewise each that it calls."""

import asyncio
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, cast
from weakref import WeakValueDictionary

from lastword.chat.files import LoadingModel, TurnFiles
from lastword.chat.model import UpstreamModel
from lastword.records.metrics.turns import TurnTally
from lastword.records.origin import ORIGIN, Origin
from lastword.runtime.agents.hosted import HostedAgent
from lastword.runtime.auth.users import User
from lastword.runtime.config import Config
from lastword.runtime.service import Service
from lastword_harness import (
    Agent,
    HarnessError,
    Layer,
    McpServer,
    Model,
    ModelRequest,
    OnDelta,
    Reply,
    Tool,
)
from lastword_harness.run.delegation import Delegate
from lastword_harness.support.calling import call, on_loop
from lastword_harness.tools.base import ToolSource

_CONTEXT = "The user's own application says what follows. The instructions above come first."


@dataclass(slots=True)
class Equipment:
    service: Service
    config: Config
    files: TurnFiles
    name: str  # of the turn's own agent
    user: User
    origin: Origin = field(init=False)  # with the turn's span
    _delegates: WeakValueDictionary[str, Agent] = field(default_factory=WeakValueDictionary)

    def __post_init__(self) -> None:
        self.origin = self.service.begin_span(ORIGIN.get(), "INTERNAL")

    def tally(
        self, own: Collection[str], browsers: Collection[str], session: str | None = None
    ) -> TurnTally:
        return TurnTally(self.service.metrics, self.name, own, browsers, self.origin.span, session)

    def equip(
        self, hosted: HostedAgent, browser_tools: Sequence[Tool] = (), page_context: str = ""
    ) -> Agent:
        agent, model = hosted.agent, hosted.agent.model
        if hosted.target is not None:
            model = UpstreamModel(
                self.service,
                self.config,
                hosted.target,
                hosted.name,
                agent.limits.retries,
                self.origin,
            )
        assert not isinstance(model, str), "a name has a target"
        name = str(hosted.target) if hosted.target else str(getattr(model, "name", ""))
        return replace(
            agent,
            model=LoadingModel(
                model if hosted.target else _UsersModel(model),
                name,
                self.files,
                self.service.refusals,
            ),
            tools=[*filter(None, (self._tool(hosted, t) for t in agent.tools)), *browser_tools],
            prompt=_with_context(agent.prompt, page_context) if page_context else agent.prompt,
        )

    def governs(self, agent: Agent) -> bool:
        """Whether the settings have a say over it, or over an agent that it can reach."""
        return any(
            isinstance(each.model, LoadingModel) or self._declared(each) or self._door_to(each)
            for each in agent.reachable()
        )

    def equip_asked(self, agent: Agent) -> Agent:
        """One that a user's code asks. If the settings declare it, they hold there too."""
        if isinstance(agent.model, LoadingModel):
            return agent
        hosted = self._declared(agent)
        if not (hosted and hosted.is_public) and (door := self._door_to(agent)):
            raise HarnessError(f"a task for {door} needs an approval: ask the agent that has it")
        if hosted is None:
            model = agent.model if isinstance(agent.model, str) else _UsersModel(agent.model)
            return replace(agent, model=model, tools=list(map(self._asked_tool, agent.tools)))
        if not self.user.meets(hosted.require_claims):
            raise HarnessError(f"the agent {hosted.name} is not for this user")
        return self.equip(hosted)

    def _declared(self, agent: Agent) -> HostedAgent | None:
        declared = (hosted for hosted in self.config.agents.values() if hosted.source is agent)
        return min(declared, key=lambda it: (it.name != self.name, not it.is_guarded), default=None)

    def _door_to(self, agent: Agent) -> str | None:
        """Its name as a delegate that needs an approval, among all that the settings reach."""
        agents = self.config.agents.values()
        same = [agent, *(hosted.agent for hosted in agents if hosted.source is agent)]
        holders = (each for hosted in agents for each in hosted.agent.reachable())
        tools = (tool for holder in holders for tool in holder.declared_tools)
        doors = (tool for tool in tools if isinstance(tool, Delegate) and tool.needs_approval)
        return next((t.name for t in doors if any(t.find_agent() is it for it in same)), None)

    def _asked_tool(self, tool: Any) -> Any:
        if not isinstance(tool, Delegate):
            return tool
        return replace(tool, find_agent=lambda: self.equip_asked(cast(Agent, tool.find_agent())))

    def _delegate(self, hosted: HostedAgent) -> Agent:
        """The same while it is held, so that a walk round a cycle of delegates ends."""
        if (agent := self._delegates.get(hosted.name)) is None:
            agent = self._delegates[hosted.name] = self.equip(hosted)
        return agent

    def _tool(self, hosted: HostedAgent, tool: Any) -> Any:
        """None for a delegate that this user may not use."""
        if isinstance(tool, Delegate):
            other = hosted.delegates[tool.name]
            other = self.config.agents[other] if isinstance(other, str) else other
            if not self.user.meets(other.require_claims):
                return None
            return replace(tool, find_agent=partial(self._delegate, other))
        if isinstance(tool, McpServer) and tool.optional:
            left_out = self.service.metrics.mcp_left_out(hosted.name, tool.name)
            return _Counted(tool, lambda: left_out.inc(1))
        return tool


@dataclass(frozen=True, slots=True)
class _Counted(ToolSource):
    server: McpServer
    count: Callable[[], None]

    async def tools(self) -> Sequence[Tool]:
        tools = await self.server.tools()
        if self.server.is_left_out:
            self.count()
        return tools


class _UsersModel(Model):
    """It runs where users' code does."""

    def __init__(self, model: Model) -> None:
        self.name = getattr(model, "name", "")
        self._model = model

    async def reply(self, request: ModelRequest, on_delta: OnDelta) -> Reply:
        home = asyncio.get_running_loop()
        reply: Reply = await call(
            self._model.reply, request, lambda *delta: on_loop(home, lambda: on_delta(*delta))
        )
        return reply

    async def context_tokens(self, request: ModelRequest) -> int:
        return int(await call(self._model.context_tokens, request))


def _with_context(prompt: str | Layer | Sequence[Layer | str], text: str) -> list[Layer | str]:
    """As a computed layer, so that it comes last and spoils no cached prefix."""
    own = [prompt] if isinstance(prompt, str | Layer) else prompt
    return [*own, Layer("lastword-page-context", lambda: f"{_CONTEXT}\n{text}")]
