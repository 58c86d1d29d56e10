"""One agent as another's tool. It has a session of its own for each call, in that call's nest."""

import asyncio
import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from lastword_harness import events
from lastword_harness.errors import HarnessError, NotRunError, ToolError
from lastword_harness.events import Event
from lastword_harness.run.nest import NEST, Nestable
from lastword_harness.run.scope import Assignment, Spending
from lastword_harness.run.turn import Result, TurnError
from lastword_harness.sessions.session import create_session
from lastword_harness.tools.base import (
    ApprovalRule,
    Tool,
    ToolContext,
    UncheckedTool,
    check_timeout,
)

TIMEOUT = 900  # seconds. A whole turn takes longer than a tool
_TIME_TO_END = 10  # seconds, in which a delegate that was stopped says what it had done
_TASK = "All that the agent needs to know. It can't see this conversation."
_PARTLY_READ = (
    "[That agent was not sent all of its results and files, so it may have missed something.]"
)
_SCHEMA = {
    "type": "object",
    "properties": {"task": {"type": "string", "minLength": 1, "description": _TASK}},
    "required": ["task"],
}
logger = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class Delegate(UncheckedTool):
    """The agent is found only when it is called, so that two can name each other."""

    find_agent: Callable[[], Nestable]
    seconds: float  # for the agent, within the tool's `timeout`


def delegate(
    find_agent: Callable[[], Nestable],
    name: str,
    description: str,
    needs_approval: ApprovalRule = False,
    timeout: float | None = None,
) -> Delegate:
    check_timeout(f"tool {name}", timeout)
    seconds = timeout or TIMEOUT
    return Delegate(
        name,
        _SCHEMA,
        _outside_a_turn,
        description=description,
        needs_approval=needs_approval,
        timeout=seconds + _TIME_TO_END,
        find_agent=find_agent,
        seconds=seconds,
    )


def with_delegates(tools: Sequence[Tool], spending: Spending) -> list[Tool]:
    """Ready to run. At the greatest depth, they are not offered."""
    return [
        replace(tool, execute=partial(_run, tool)) if isinstance(tool, Delegate) else tool
        for tool in tools
        if spending.may_delegate or not isinstance(tool, Delegate)
    ]


async def _run(tool: Delegate, given: dict[str, Any], context: ToolContext) -> str:
    nest, tag = NEST.get(), context.call_id
    if nest.resumed:
        session = nest.resumed.state
        asked = Assignment(approvals=nest.decisions(tag, session), data=context.data)
    elif nest.scope.spending.take_delegation():
        session = create_session(context.session_id)
        asked = Assignment(opening=[events.Message(given["task"])], data=context.data)
    else:
        raise NotRunError("This turn has used up its delegations (max_delegations).")
    turn = tool.find_agent().own_turn(session, asked, nest.scope)

    async def show(event: Event) -> None:
        if isinstance(event, events.Surface):
            context.surface(event.surface_id, event.line)

    late = f"it gave no result within {tool.seconds:g} s"
    timer = asyncio.get_running_loop().call_later(tool.seconds, turn.stop, late)
    try:
        await nest.follow(turn, tag, show)
        result = await turn.result()
    except TurnError as error:
        raise _failure(tool.name, error) from None
    finally:
        timer.cancel()
    if result.waiting:
        raise nest.suspension(result.session, {tag: result.session})
    return _answer(result)


def _answer(result: Result[Any]) -> str:
    sources = (s for message in result.session["messages"] for s in message.get("sources", ()))
    cited = dict.fromkeys(f"- {s.get('title', '')} {s.get('url', '')}".rstrip() for s in sources)
    text = "\n".join([result.text, "", "Sources:", *cited]) if cited else result.text
    return f"{text}\n\n{_PARTLY_READ}" if result.left_out else text


def _failure(name: str, error: TurnError) -> ToolError:
    ending, said = f"{name} failed: {error}.", ""
    if part := error.result:
        ending = f"{name} did not finish ({part.outcome}: {part.stop_reason})."
        said = part.text and f"It had said: {part.text}"
    elif cause := error.__cause__:  # its words were never meant for a model
        logger.error("the delegate %s failed", name, exc_info=cause)
        ending = f"{name} failed: {type(cause).__name__}."
    return ToolError(f"{ending} {said}".strip())


def _outside_a_turn(given: dict[str, Any], context: ToolContext) -> None:
    raise HarnessError("an agent is a tool only among another agent's own tools")
