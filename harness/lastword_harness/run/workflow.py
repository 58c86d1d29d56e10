"""A workflow tries its steps in order, until one's result is accepted."""

import asyncio
import inspect
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import TYPE_CHECKING, Any

from lastword_harness.errors import HarnessError
from lastword_harness.events import Event, Step
from lastword_harness.run.turn import RESULTS, Result, TurnError
from lastword_harness.support.calling import call, call_with_optional, within
from lastword_harness.tools.base import check_timeout

if TYPE_CHECKING:
    from lastword_harness.agent import Agent

MAX_WAITING_EVENTS = 100_000


@dataclass(frozen=True, slots=True, kw_only=True)
class WorkflowContext:
    input: Any = None
    session_id: str = ""
    data: Any = None  # what the caller passed as `context`
    agent: "Agent | None" = None
    previous: Any = None  # the result that was last rejected
    # Passes an event to `on_event`. It is a plain function, for sync and async steps alike.
    emit: Callable[[Event], None] = field(default=lambda event: None, repr=False)


@dataclass(frozen=True, slots=True)
class WorkflowStep:
    """`run` and `when` may take the context; `until` takes the result. All are sync or async."""

    run: Callable[..., Any]
    _: KW_ONLY
    name: str | None = None
    when: Callable[..., Any] | None = None  # false skips the step
    until: Callable[[Any], Any] | None = None  # false rejects the result; none accepts any
    terminal: bool = False  # the workflow ends here, even if `until` rejects
    timeout: float | None = 3600  # seconds, for its three functions together

    def __post_init__(self) -> None:
        check_timeout("a workflow step", self.timeout)
        for name in ("run", "when", "until"):
            value = getattr(self, name)
            if not callable(value) and (value is not None or name == "run"):
                raise HarnessError(f"a workflow step's {name} must be a function")


@dataclass(frozen=True, slots=True)
class WorkflowResult:
    result: Any  # of the last step that ran
    step: str | None  # the one that was accepted
    accepted: bool


@dataclass(frozen=True, slots=True)
class Workflow:
    name: str
    steps: Sequence[WorkflowStep]

    def __post_init__(self) -> None:
        if not (isinstance(self.name, str) and self.name):
            raise HarnessError("a workflow needs a name")
        object.__setattr__(self, "steps", tuple(self.steps))
        if not (self.steps and all(isinstance(step, WorkflowStep) for step in self.steps)):
            raise HarnessError(f"workflow {self.name!r}: steps must be one or more WorkflowSteps")
        names = self.step_names
        if twice := next((name for name in names if names.count(name) > 1), None):
            raise HarnessError(f"workflow {self.name!r}: two steps are called {twice!r}")

    async def run(
        self,
        input: Any = None,
        *,
        session_id: str = "",
        data: Any = None,
        agent: "Agent | None" = None,
        on_event: Callable[[Event], Any] | None = None,
    ) -> WorkflowResult:
        """An exception from a step, a predicate or `on_event` ends it, and is raised here."""
        context = WorkflowContext(input=input, session_id=session_id, data=data, agent=agent)
        return await self.run_from(None, context, on_event, lambda name, previous: None)

    async def run_from(
        self,
        first: str | None,
        context: WorkflowContext,
        on_event: Callable[[Event], Any] | None,
        on_step: Callable[[str, Any], None],
    ) -> WorkflowResult:
        """`on_step` hears of each step as it begins, with the result that was last rejected."""
        steps = list(zip(self.step_names, self.steps, strict=True))
        for name, step in steps[self.step_names.index(first) if first else 0 :]:
            on_step(name, context.previous)
            async with within(step.timeout, f"step {name!r}"):
                if step.when and not await _perform(step.when, context, on_event):
                    continue
                result = await _whole_result(step, context, on_event)
                accepted = step.until is None or bool(await call(step.until, result))
            await _tell(on_event, Step(self.name, name, {"accepted": accepted}))
            if accepted:
                return WorkflowResult(result, name, accepted=True)
            context = replace(context, previous=result)
            if step.terminal:
                break
        return WorkflowResult(context.previous, None, accepted=False)

    @property
    def step_names(self) -> list[str]:
        return [step.name or f"step-{number}" for number, step in enumerate(self.steps, 1)]


async def _whole_result(
    step: WorkflowStep, context: WorkflowContext, on_event: Callable[[Event], Any] | None
) -> Any:
    """What a turn that still waits has said is no answer. A step may return its `Result`."""
    results: dict[str, Result[Any]] = {}
    outer = RESULTS.set(results)
    try:
        value = await _perform(step.run, context, on_event)
    finally:
        RESULTS.reset(outer)
    waiting = next((result for result in results.values() if result.waiting), None)
    if waiting and not isinstance(value, Result):
        words = f"a step's call of {waiting.waiting[0]['name']} still waits: use send_workflow"
        raise TurnError(words, waiting.outcome, waiting.session, waiting)
    return value


async def _perform(
    function: Callable[..., Any], context: WorkflowContext, on_event: Callable[[Event], Any] | None
) -> Any:
    """Call it, and meanwhile deliver what it emits, in order."""
    if on_event is None:
        return await call_with_optional(function, context)
    loop = asyncio.get_running_loop()
    news: asyncio.Queue[Event | None] = asyncio.Queue()
    emitted = delivered = 0

    def emit(event: Event) -> None:
        nonlocal emitted
        if not isinstance(event, Event):
            raise HarnessError(f"emit takes an event, not {type(event).__name__}")
        if emitted - delivered >= MAX_WAITING_EVENTS:
            raise HarnessError(f"{MAX_WAITING_EVENTS} events are already waiting for on_event")
        if not task.done():
            emitted += 1
            loop.call_soon_threadsafe(news.put_nowait, event)

    task = asyncio.create_task(call_with_optional(function, replace(context, emit=emit)))
    task.add_done_callback(lambda _: news.put_nowait(None))
    try:
        while event := await news.get():
            await _tell(on_event, event)
            delivered += 1
    finally:
        task.cancel()
        await asyncio.gather(task, return_exceptions=True)
    return task.result()


async def _tell(on_event: Callable[[Event], Any] | None, event: Event) -> None:
    """On the event loop even if it is sync, so that it can be a queue's `put_nowait`."""
    if on_event and inspect.isawaitable(pending := on_event(event)):
        await pending
