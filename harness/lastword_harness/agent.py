"""An agent: a model, a prompt and tools. It holds no conversation; the caller holds the session."""

import asyncio
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import cached_property
from typing import Any, Self, TypeVar

from lastword_harness import events
from lastword_harness.content.files import GivenFile, attachment, image
from lastword_harness.content.messages import well_formed
from lastword_harness.context.prompt import Layer, Resource, compose
from lastword_harness.context.trimming import trim_oldest
from lastword_harness.context.view import Trim
from lastword_harness.errors import HarnessError
from lastword_harness.events import Event
from lastword_harness.limits import Limits
from lastword_harness.models.base import Model, ModelOptions
from lastword_harness.models.http import HttpModel
from lastword_harness.run.asks import ASKS
from lastword_harness.run.delegation import Delegate, delegate, with_delegates
from lastword_harness.run.loop import Loop
from lastword_harness.run.rounds import Rounds
from lastword_harness.run.scope import Assignment, Scope, guard, scope_of
from lastword_harness.run.toolbox import ErrorWords, Gate, Toolbox
from lastword_harness.run.turn import Result, Turn
from lastword_harness.run.workflow import Workflow, WorkflowResult
from lastword_harness.run.workflow_call import WorkflowCall
from lastword_harness.sessions import earlier_calls, obscured
from lastword_harness.sessions.branches import next_version
from lastword_harness.sessions.obscured import Secrets
from lastword_harness.sessions.session import (
    Session,
    awaits_approval,
    check_session,
    create_session,
    is_delegated,
    waiting_calls,
)
from lastword_harness.sessions.transcript import Transcript, open_exchange, way_to
from lastword_harness.support.calling import call
from lastword_harness.support.hosting import HOSTING
from lastword_harness.tools.base import ApprovalRule, Tool, ToolSource
from lastword_harness.tools.functions import tool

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
        secrets: Secrets | None = None,
    ) -> Turn[T]:
        """A turn for a user's message, which follows the latest.

        Or it takes the place of the message with the id `replaces`, or follows the exchange with
        the key `branch`. What it leaves behind is kept in the session's `branches`.
        `secrets` are the values that handles in the text stand for.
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
        opening = [*way_to(session, replaces, branch), message]
        asked = Assignment(opening=opening, output=output, data=context, secrets=secrets or {})
        return self._turn(session, asked)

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
        text, secrets = obscured.framed([message], session)
        if not text:
            return Turn(session, _nothing)
        return self.send(session, text, context=context, message_id=message_id, secrets=secrets)

    def send_workflow(
        self,
        session: Session,
        name: str,
        input: Any = None,
        *,
        context: Any = None,
        message_id: str | None = None,
    ) -> Turn[Any]:
        """A workflow as a turn, which can wait for approvals. Its input must be JSON data."""
        check_session(session)
        given = {"name": self._workflow(name).name, "input": input}
        text = f"Run the workflow {earlier_calls.brief(name)} on {earlier_calls.brief(input)}."
        version = 1 if message_id is None else next_version(session, message_id)
        opening = [events.Message(well_formed(text), message_id, version=version)]
        return self._turn(session, Assignment(opening=opening, workflow=given, data=context))

    def resume(
        self,
        session: Session,
        approvals: Mapping[str, bool | str] | None = None,
        *,
        results: Mapping[str, Any] | None = None,
        inputs: Mapping[str, dict[str, Any]] | None = None,
        withdraw: Collection[str] = (),
        output: type[T] | Mapping[str, Any] | None = None,
        context: Any = None,
        by: str | None = None,
    ) -> Turn[T]:
        """Go on with a turn that waits, in any process. The mappings are by call id.

        Only `True` approves; a string denies, and is the reason. A result that is an exception is
        an error result. `inputs` correct approved calls, and `withdraw` takes calls back undecided.
        `by` names who decided, for the record.
        """
        check_session(session)
        approvals = {**(approvals or {}), **dict.fromkeys(withdraw, False)}
        results, inputs = results or {}, inputs or {}
        if not (approvals or results):
            raise HarnessError("resume needs an approval or a result")
        waiting = {call["id"]: call for call in waiting_calls(session)}
        for call_id in approvals:
            if call_id not in waiting or not awaits_approval(session, call_id):
                raise HarnessError(f"no call with the id {call_id!r} is waiting for approval")
        for call_id in results:
            is_held = awaits_approval(session, call_id) or is_delegated(session, call_id)
            if call_id not in waiting or is_held or "via" in waiting[call_id]:
                raise HarnessError(f"no call with the id {call_id!r} is waiting for a result")
        for call_id, given in inputs.items():
            if approvals.get(call_id) is not True or not isinstance(given, dict):
                raise HarnessError(
                    f"the input for {call_id!r} needs an approval, and must be a dict"
                )
        corrected = {id: given for id, given in inputs.items() if given != waiting[id]["input"]}
        reasons = {id: well_formed(said) for id, said in approvals.items() if isinstance(said, str)}
        decisions = [
            events.Approval(
                id, said is True, reasons.get(id, ""), by, corrected.get(id), id in withdraw
            )
            for id, said in approvals.items()
        ]
        asked = Assignment(approvals=decisions, results=results, output=output, data=context)
        return self._turn(session, asked)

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
        """Only the final result. Raises `TurnError` unless it is whole, or a call waits."""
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
        return await self._workflow(name).run(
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

    @cached_property
    def declared_tools(self) -> tuple[Tool, ...]:
        """All but those of MCP servers, which are known only once a turn has asked."""
        own = (
            t if isinstance(t, Tool) else tool(t)
            for t in self.tools
            if not isinstance(t, ToolSource)
        )
        return (*own, *(r.as_tool() for r in self.resources if r.mode == "tool"))

    @cached_property
    def guarded(self) -> dict[str, Tool]:
        """For a host, whose approvals must hold even where this object is asked behind its back."""
        return {}

    def reachable(self) -> Iterator["Agent"]:
        """Itself, and every agent that it can reach."""
        agents = [self]
        for agent in agents:
            yield agent
            found = (t.find_agent() for t in agent.tools if isinstance(t, Delegate))
            agents += [a for a in found if isinstance(a, Agent) and all(a is not b for b in agents)]

    async def aclose(self) -> None:
        """Its delegates are closed too."""
        for agent in self.reachable():
            for source in agent._sources:
                await call(source.aclose)
            if isinstance(agent.model, Model) or "_model" in vars(agent):
                await call(agent._model.aclose)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.aclose()

    async def all_tools(self) -> list[Tool]:
        found = [tool for source in self._sources for tool in await call(source.tools)]
        return [*self.declared_tools, *found]

    def own_turn(self, session: Session, asked: Assignment, above: Scope | None) -> Turn[Any]:
        """For the harness alone. `above` is of the turn in one of whose calls this one runs."""
        model, limits = self._model, self.limits
        output = asked.output_or(self.output)

        async def work(transcript: Transcript) -> Event:
            if above:
                ASKS.set(None)  # they are its call's, and not its prompt's
            await open_exchange(transcript, asked.opening)
            is_workflow = asked.workflow is not None
            tools = list(self.declared_tools) if is_workflow else await self.all_tools()
            tools = [guard(guard(tool, self.guarded), HOSTING.get().guarded) for tool in tools]
            if above:  # it has no caller of its own to run a tool
                tools = [guard(tool, above.guarded) for tool in tools if tool.execute]
            scope = scope_of(session, asked, tools, limits, above)
            tools = with_delegates([*tools, *([output.tool] if output else [])], scope.spending)
            layers = () if is_workflow else self._layers
            loop = Loop(
                transcript=transcript,
                rounds=Rounds(model, scope.spending, transcript, self.trim, self.summarise),
                toolbox=Toolbox(
                    tools=_by_name(tools, "tools"),
                    scope=scope,
                    gate=self.on_tool_call,
                    on_error=self.on_tool_error,
                    limits=limits,
                ),
                workflow=WorkflowCall(_by_name(self.workflows, "workflows"), self),
                system=await compose(layers, scope.context, limits.tool_timeout),  # once a turn
                options=self.options,
                output=output,
            )
            return await loop.run(asked)

        return Turn(session, work, output)

    def _turn(self, session: Session, asked: Assignment) -> Turn[Any]:
        if (asks := ASKS.get()) and asks.takes(self):
            return asks.turn(self, session, asked)
        return self.own_turn(session, asked, None)

    def _workflow(self, name: str) -> Workflow:
        workflows = _by_name(self.workflows, "workflows")
        if name not in workflows:
            known = ", ".join(workflows) or "none"
            raise HarnessError(f"there is no workflow called {name[:64]!r}. Workflows: {known}")
        return workflows[name]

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
