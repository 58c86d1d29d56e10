"""An agent: a model, a prompt and tools. It holds no conversation; the caller holds the session."""

import asyncio
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import cached_property
from typing import Any, Self, TypeVar

from lastword_harness import events
from lastword_harness.branches import asked_after, keys_by_id, next_version
from lastword_harness.client_messages import frame_client_message, should_run_turn
from lastword_harness.delegation import Delegate, Delegations, delegate
from lastword_harness.earlier_calls import untold
from lastword_harness.errors import HarnessError
from lastword_harness.events import Event
from lastword_harness.files import GivenFile, attachment, image
from lastword_harness.limits import Limits
from lastword_harness.loop import Answers, Loop
from lastword_harness.messages import well_formed
from lastword_harness.models.base import Model, ModelOptions
from lastword_harness.models.http import HttpModel
from lastword_harness.output import Output
from lastword_harness.prompt import Layer, TurnContext, compose
from lastword_harness.resources import Resource
from lastword_harness.rounds import Rounds
from lastword_harness.session import (
    Session,
    awaits_approval,
    check_session,
    create_session,
    is_delegated,
    waiting_calls,
)
from lastword_harness.spending import Spending
from lastword_harness.tools.base import ApprovalRule, Tool, ToolSource
from lastword_harness.tools.functions import tool
from lastword_harness.tools.running import ErrorWords, Gate, Toolbox
from lastword_harness.transcript import Transcript
from lastword_harness.trimming import trim_oldest
from lastword_harness.turn import Result, Turn
from lastword_harness.view import Trim
from lastword_harness.workflow import Workflow, WorkflowResult

T = TypeVar("T")


@dataclass(frozen=True)
class Agent:
    model: Model | str  # a string is "PROVIDER/MODEL"
    _: KW_ONLY
    prompt: str | Layer | Sequence[Layer | str] = ()
    tools: Sequence[Tool | ToolSource | Callable[..., Any]] = ()
    resources: Sequence[Resource] = ()
    workflows: Sequence[Workflow] = ()
    options: ModelOptions = field(default_factory=ModelOptions)
    limits: Limits = field(default_factory=Limits)
    on_tool_call: Gate | None = None  # denies a call by returning False
    trim: Trim = trim_oldest
    summarise: bool = True  # what `trim` drops
    output: Any = None  # the type of every turn's result, unless the turn names one
    on_tool_error: ErrorWords | None = None  # gives the model's words for a tool's exception

    def __post_init__(self) -> None:
        if not isinstance(self.model, Model | str):
            raise HarnessError('model must be "PROVIDER/MODEL", or a Model such as HttpModel')
        for name, kind in (("options", ModelOptions), ("limits", Limits)):
            if not isinstance(getattr(self, name), kind):
                raise HarnessError(f"{name} must be a {kind.__name__}")
        for name in ("tools", "resources", "workflows"):
            if not isinstance(getattr(self, name), list | tuple):
                raise HarnessError(f"{name} must be a list")
        if not isinstance(self.prompt, str | Layer | list | tuple):
            raise HarnessError("prompt must be a string, a Layer, or a list of them")
        if any(isinstance(given, Agent) for given in self.tools):
            raise HarnessError("an agent becomes a tool with agent.as_tool(name, description)")
        _by_name(self.declared_tools, "tools")
        _by_name(self.workflows, "workflows")
        _by_name(self._layers, "prompt layers")

    create_session = staticmethod(create_session)

    def send(
        self,
        session: Session,
        text: str,
        *,
        images: Iterable[str | bytes] = (),
        files: Iterable[GivenFile] = (),
        output: type[T] | Mapping[str, Any] | None = None,
        context: Any = None,
        message_id: str | None = None,
        replaces: str | None = None,
        branch: str | None = None,
    ) -> Turn[T]:
        """A turn for a user's message, which follows the latest.

        Or it takes the place of the message with the id `replaces`, or follows the exchange with
        the key `branch`. What it leaves behind is kept in the session's `branches`.
        """
        check_session(session)
        for name, given in (("images", images), ("files", files)):
            if isinstance(given, str | bytes | Mapping) or not isinstance(given, Iterable):
                raise HarnessError(f"{name} must be a list")
        parts = (*map(image, images), *map(attachment, files))
        if not isinstance(text, str) or not (text.strip() or parts):
            raise HarnessError("a message needs text or an image, or a file")
        if not isinstance(message_id, str | None):
            raise HarnessError("message_id must be a string")
        version = 1 if message_id is None else next_version(session, message_id)
        message = events.Message(well_formed(text), message_id, parts, version)
        opening = [*_way_to(session, replaces, branch), message]
        return self._turn(session, opening, Answers(), output, context)

    def send_client_message(
        self,
        session: Session,
        message: Mapping[str, Any],
        *,
        context: Any = None,
        message_id: str | None = None,
    ) -> Turn[Any]:
        """A turn for what happened in a page. A kind that runs no turn gives no events."""
        check_session(session)
        if not should_run_turn(message):
            return Turn(session, _nothing)
        text = frame_client_message(message)
        return self.send(session, text, context=context, message_id=message_id)

    def resume(
        self,
        session: Session,
        approvals: Mapping[str, bool | str] | None = None,
        *,
        results: Mapping[str, Any] | None = None,
        output: type[T] | Mapping[str, Any] | None = None,
        context: Any = None,
        by: str | None = None,
    ) -> Turn[T]:
        """Go on with a turn that waits, in any process. Both mappings are by call id.

        Only `True` approves; a string denies, and is the reason. A result that is an exception is
        an error result. `by` names who decided, for the record.
        """
        check_session(session)
        approvals, results = approvals or {}, results or {}
        if not (approvals or results):
            raise HarnessError("resume needs an approval or a result")
        waiting = {call["id"] for call in waiting_calls(session)}
        for call_id in approvals:
            if call_id not in waiting or not awaits_approval(session, call_id):
                raise HarnessError(f"no call with the id {call_id!r} is waiting for approval")
        for call_id in results:
            is_held = awaits_approval(session, call_id) or is_delegated(session, call_id)
            if call_id not in waiting or is_held:
                raise HarnessError(f"no call with the id {call_id!r} is waiting for a result")
        decisions = [
            events.Approval(
                call_id, said is True, well_formed(said) if isinstance(said, str) else "", by
            )
            for call_id, said in approvals.items()
        ]
        return self._turn(session, [], Answers(decisions, results), output, context)

    async def ask(
        self,
        text: str,
        *,
        session: Session | None = None,
        images: Iterable[str | bytes] = (),
        files: Iterable[GivenFile] = (),
        output: type[T] | Mapping[str, Any] | None = None,
        context: Any = None,
    ) -> Result[T]:
        """Only the final result. Raises `TurnError` if the turn ends in an error."""
        session = create_session() if session is None else session
        return await self.send(
            session, text, images=images, files=files, output=output, context=context
        ).result()

    def ask_sync(
        self,
        text: str,
        *,
        session: Session | None = None,
        images: Iterable[str | bytes] = (),
        files: Iterable[GivenFile] = (),
        output: type[T] | Mapping[str, Any] | None = None,
        context: Any = None,
    ) -> Result[T]:
        async def ask_and_close() -> Result[T]:
            async with self:  # connections can't outlive their event loop
                return await self.ask(
                    text,
                    session=session,
                    images=images,
                    files=files,
                    output=output,
                    context=context,
                )

        try:
            asyncio.get_running_loop()
        except RuntimeError:
            pass
        else:
            raise HarnessError("an event loop is running here: use `await agent.ask(…)`")
        return asyncio.run(ask_and_close())

    async def run_workflow(
        self,
        session: Session,
        name: str,
        input: Any = None,
        *,
        on_event: Callable[[Event], Any] | None = None,
        context: Any = None,
    ) -> WorkflowResult:
        workflows = _by_name(self.workflows, "workflows")
        if name not in workflows:
            known = ", ".join(workflows) or "none"
            raise HarnessError(f"there is no workflow called {name!r}. Workflows: {known}")
        return await workflows[name].run(
            input, session_id=session["id"], data=context, agent=self, on_event=on_event
        )

    def as_tool(
        self,
        name: str,
        description: str,
        *,
        needs_approval: ApprovalRule = False,
        timeout: float | None = None,
        read_only: bool = False,
    ) -> Tool:
        """A tool with which another agent gives this one a task, and gets its answer."""
        made = delegate(lambda: self, name, description, needs_approval, timeout)
        return replace(made, read_only=read_only)

    def delegated_turn(
        self, session: Session, ask: str | Sequence[events.Approval], data: Any, above: Spending
    ) -> Turn[Any]:
        """For the harness alone. `ask` is the task, or decisions on the calls that wait."""
        if isinstance(ask, str):
            return self._turn(session, [events.Message(ask)], Answers(), None, data, above)
        return self._turn(session, [], Answers(ask), None, data, above)

    @cached_property
    def declared_tools(self) -> tuple[Tool, ...]:
        """All but those of MCP servers, which are known only once a turn has asked."""
        own = (
            t if isinstance(t, Tool) else tool(t)
            for t in self.tools
            if not isinstance(t, ToolSource)
        )
        return (*own, *(r.as_tool() for r in self.resources if r.mode == "tool"))

    async def aclose(self) -> None:
        """Its delegates are closed too."""
        agents = [self]
        for agent in agents:
            found = (t.find_agent() for t in agent.tools if isinstance(t, Delegate))
            agents += [a for a in found if isinstance(a, Agent) and all(a is not b for b in agents)]
            for source in agent._sources:
                await source.aclose()
            if isinstance(agent.model, Model) or "_model" in vars(agent):
                await agent._model.aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.aclose()

    def _turn(
        self,
        session: Session,
        opening: Sequence[Event],
        answers: Answers,
        wanted: Any,
        data: Any,
        above: Spending | None = None,
    ) -> Turn[Any]:
        model, limits, spending = self._model, self.limits, Spending(self.limits, above)
        wanted = self.output if wanted is None else wanted
        output = None if wanted is None else Output(wanted)
        context = TurnContext(session["id"], data)

        async def work(transcript: Transcript) -> Event:
            transcript.read_only = {tool.name for tool in self.declared_tools if tool.read_only}
            for event in [*transcript.closing_events(), *opening] if opening else ():
                await transcript.emit(event)
            found = [tool for source in self._sources for tool in await source.tools()]
            tools = [*self.declared_tools, *found, *([output.tool] if output else [])]
            if above:  # it has no caller of its own to run a tool
                tools = [tool for tool in tools if tool.execute]
            transcript.read_only = {tool.name for tool in tools if tool.read_only}
            for event in untold(transcript.session, transcript.read_only) if opening else ():
                await transcript.emit(event)
            delegations = Delegations(transcript, spending)
            loop = Loop(
                transcript=transcript,
                rounds=Rounds(model, spending, transcript, self.trim, self.summarise),
                toolbox=Toolbox(
                    tools=_by_name(delegations.bind(tools), "tools"),
                    context=context,
                    gate=self.on_tool_call,
                    on_error=self.on_tool_error,
                    limits=limits,
                ),
                delegations=delegations,
                system=await compose(self._layers, context, limits.tool_timeout),  # once a turn
                options=self.options,
                output=output,
            )
            return await loop.run(answers)

        return Turn(session, work, output)

    @cached_property
    def _model(self) -> Model:
        # Not before it is used: a host can give the name a meaning of its own.
        return HttpModel(self.model) if isinstance(self.model, str) else self.model

    @cached_property
    def _layers(self) -> list[Layer]:
        given = [self.prompt] if isinstance(self.prompt, str | Layer) else self.prompt
        own = (
            x if isinstance(x, Layer) else Layer(f"layer-{n}", x) for n, x in enumerate(given, 1)
        )
        return [*own, *(r.as_layer() for r in self.resources if r.mode == "attach")]

    @property
    def _sources(self) -> list[ToolSource]:
        return [source for source in self.tools if isinstance(source, ToolSource)]


def _way_to(session: Session, replaces: str | None, branch: str | None) -> list[Event]:
    """The events after which a new message stands in its place."""
    aside = session.get("branches", {})
    if branch is not None and branch not in aside:
        raise HarnessError(f"the session has no branch {branch!r}")
    if replaces is None:
        return [] if branch is None else [events.Switch(branch)]
    if branch is not None:
        raise HarnessError("give replaces or branch, but not both")
    if (key := keys_by_id(session).get(replaces)) in aside:
        if (after := aside[key]["after"]) in aside:
            return [events.Switch(after)]
        sibling = asked_after(session, after)
        return [] if sibling is None else [events.Rewind(sibling)]
    if not any(message.get("id") == replaces for message in session["messages"]):
        raise HarnessError(f"the session has no message with the id {replaces!r}")
    return [events.Rewind(replaces)]


Named = TypeVar("Named", Tool, Workflow, Layer)


def _by_name(items: Iterable[Named], what: str) -> dict[str, Named]:
    found: dict[str, Named] = {}
    for item in items:
        if item.name in found:
            raise HarnessError(f"two {what} are called {item.name!r}")
        found[item.name] = item
    return found


async def _nothing(transcript: Transcript) -> None:
    return None
