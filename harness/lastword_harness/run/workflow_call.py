"""A workflow in a turn. It is one call, so that its session has all that its steps' agents did."""

import asyncio
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, cast

import pydantic_core

from lastword_auditor.wire import Outcome
from lastword_harness import events
from lastword_harness.errors import NotRunError, ToolError
from lastword_harness.events import Event
from lastword_harness.run.asks import ASKS, Asks
from lastword_harness.run.nest import NEST
from lastword_harness.run.turn import TurnError, failure_of
from lastword_harness.run.workflow import Workflow, WorkflowContext, WorkflowResult
from lastword_harness.sessions.session import Session
from lastword_harness.support.calling import CLEAN_UP_SECONDS
from lastword_harness.tools.base import Tool, ToolContext, UncheckedTool

NAME = "lastword_workflow"
TIMEOUT = 86_400  # seconds. Each step has its own


class WorkflowCall:
    def __init__(self, workflows: Mapping[str, Workflow], agent: Any) -> None:
        self.ending: events.Done | events.Error | None = None  # once the call has ended
        self._workflows, self._agent = workflows, agent

    def as_tool(self) -> Tool:
        """It is not kept here: a cycle would keep a turn's files until a full collection."""
        return UncheckedTool(NAME, {}, self._execute, timeout=TIMEOUT)

    async def _execute(self, given: dict[str, Any], context: ToolContext) -> Any:
        nest = NEST.get()
        state = cast(dict[str, Any], nest.resumed.state) if nest.resumed else {}
        workflow = self._workflows.get(given["name"])
        if workflow is None or state.get("step") not in (None, *workflow.step_names):
            self.ending = events.Error("the workflow has changed since it began", Outcome.ERROR)
            raise NotRunError(f"Not run: {self.ending.message}.")
        asks, now = Asks(nest, context, can_wait=True), dict[str, Any]()

        def on_step(name: str, previous: Any) -> None:
            asks.begin_step(name, state["turns"] if name == state.get("step") else [])
            now.update(step=name, previous=previous)

        async def show(event: Event) -> None:
            if isinstance(event, events.Step | events.Progress):
                await nest.post(event)
            elif isinstance(event, events.Surface) and not event.call_id:  # or it has been shown
                context.surface(event.surface_id, event.line)

        start = WorkflowContext(
            input=given["input"],
            session_id=context.session_id,
            data=context.data,
            agent=self._agent,
            previous=state.get("previous"),
        )
        try:
            ended = await _unless_stuck(
                asks, lambda: workflow.run_from(state.get("step"), start, show, on_step)
            )
        except Exception as error:
            if isinstance(error, TurnError) and not error.__cause__:  # its words are for users
                self.ending = events.Error(str(error), error.outcome)
                raise ToolError(f"The workflow failed: {error}") from None
            self.ending = failure_of(error)
            raise
        if ended is None:
            kept = {**now, "previous": _as_json(now["previous"]), "turns": asks.recordings}
            raise nest.suspension(cast(Session, {"id": NAME, "messages": [], **kept}), asks.waiting)
        outcome = Outcome.COMPLETED if ended.accepted else Outcome.INCOMPLETE
        self.ending = events.Done("", events.Usage(), "workflow", outcome, _as_json(ended))
        return self.ending.output

    def ending_with(self, usage: events.Usage) -> Event:
        if isinstance(self.ending, events.Done):
            return replace(self.ending, usage=usage)
        return self.ending or events.Error("the workflow gave no result", Outcome.ERROR)


async def _unless_stuck(asks: Asks, run: Callable[[], Any]) -> WorkflowResult | None:
    outer = ASKS.set(asks)
    running, stuck = asyncio.create_task(run()), asyncio.create_task(asks.until_stuck())
    ASKS.reset(outer)
    try:
        await asyncio.wait([running, stuck], return_when=asyncio.FIRST_COMPLETED)
        return None if stuck.done() else running.result()
    finally:
        running.cancel()
        stuck.cancel()
        await asks.aclose()
        await asyncio.wait([running], timeout=CLEAN_UP_SECONDS)


def _as_json(value: Any) -> Any:
    return pydantic_core.to_jsonable_python(value, fallback=str, inf_nan_mode="null")
