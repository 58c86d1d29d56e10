"""Runs a round's calls. Whatever goes wrong with one is an error result that the model sees."""

import asyncio
import copy
import logging
import threading
import traceback
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from time import time_ns
from typing import Any

from lastword_harness import events
from lastword_harness.content import statuses
from lastword_harness.content.files import label_of
from lastword_harness.content.messages import Status, well_formed
from lastword_harness.errors import NoResultError, NotRunError, ToolError
from lastword_harness.events import Event, ToolResult, ToolUse, no_result
from lastword_harness.limits import Limits
from lastword_harness.run import workflow_call
from lastword_harness.run.asks import ASKS, Asks
from lastword_harness.run.delegation import Delegate
from lastword_harness.run.nest import NEST, Nest, Resumption, SuspendedError
from lastword_harness.run.scope import Scope
from lastword_harness.sessions import obscured
from lastword_harness.sessions.transcript import Transcript
from lastword_harness.support.calling import call, cancel_all, is_interruption, within
from lastword_harness.support.hosting import HOSTING, Hosting
from lastword_harness.support.redaction import redact
from lastword_harness.tools.base import Tool, ToolContext
from lastword_harness.tools.checker import problems_with
from lastword_harness.tools.results import (
    as_output,
    failure_text,
    giving_output,
    invalid_input,
    is_fault,
    redacted,
)

MAX_CONCURRENT_CALLS = 32
MAX_SURFACE_CHARACTERS = 16 << 20  # for one call

Gate = Callable[[ToolUse, ToolContext], Any]
ErrorWords = Callable[[str, BaseException], str | Awaitable[str]]  # from a name and an exception
# A task once it is done, or a future that waits for the events before it to be sent.
_News = asyncio.Queue[Event | asyncio.Future[None]]
logger = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class Due:
    """A call that is to get its result now."""

    use: ToolUse
    refusal: ToolResult | None = None
    is_approved: bool = False
    resumed: Resumption | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class Toolbox:
    tools: Mapping[str, Tool]
    scope: Scope
    gate: Gate | None
    on_error: ErrorWords | None
    limits: Limits

    async def screen(
        self, use: ToolUse, is_approved: bool
    ) -> ToolResult | events.ApprovalRequest | None:
        """Why a call can't go ahead, or None if it can."""
        tool, hidden = self.tools.get(use.name), list[str]()
        if tool is None:
            known = ", ".join(self.tools) or "none"
            words = f"There is no tool called {use.name}. Tools: {known}."
            return self.result(use, words, "not_run")
        try:
            async with asyncio.timeout(self.limits.tool_timeout):
                given = self._input(tool, use, hidden)
                if problems := await problems_with(tool, given, self.limits.input_check_timeout):
                    return self.result(use, invalid_input(problems), "not_run", hidden)
                # Each gets a copy, so that what is approved is what runs.
                context = self._context(use)
                if self.gate and await call(self.gate, copy.deepcopy(use), context) is False:
                    return self.result(use, f"This call of {use.name} was denied.", "not_run")
                rule = tool.needs_approval
                if is_approved or not (await call(rule, given) if callable(rule) else rule):
                    return None
        except BaseException as error:
            if is_interruption(error):
                raise
            return await self._failed(use, error, "not_run", hidden)
        if not self.scope.can_approve:
            return no_result(use, "denied", statuses.NO_APPROVALS)
        return events.ApprovalRequest(use.id, use.name, use.input, tool.approvers)

    async def run_all(self, due: Sequence[Due], transcript: Transcript) -> None:
        """All at once. Each result is sent when its call ends, so that a crash can't lose it."""
        news: _News = asyncio.Queue()
        slots, standing = asyncio.Semaphore(MAX_CONCURRENT_CALLS), transcript.standing

        async def post(event: Event) -> None:
            news.put_nowait(event)
            news.put_nowait(sent := asyncio.get_running_loop().create_future())
            await sent

        async def run(each: Due, nest: Nest) -> None:
            use = each.use
            try:
                if (result := each.refusal) is None:
                    async with slots:
                        tool, hosting = self.tools[use.name], HOSTING.get()
                        if not (each.is_approved or tool.read_only):
                            await hosting.attended()
                        standing.pop(use.id, None)
                        began = time_ns()
                        has_effects = _is_users(tool) and not tool.read_only
                        with hosting.at_work() if has_effects else nullcontext():
                            result = await self._run(nest, _Running(use, news))
                        result = replace(result, times=(began, time_ns()))
                standing[use.id] = result
                last: Sequence[Event] = [*nest.standing.values(), result]
            except SuspendedError as suspension:
                last = suspension.reasons
            await asyncio.sleep(0)  # its last surfaces are still on their way
            for event in last:
                news.put_nowait(event)

        nests = [Nest(each.use, self.scope, post, each.resumed) for each in due]
        tasks = [asyncio.create_task(run(*pair)) for pair in zip(due, nests, strict=True)]
        for task in tasks:
            task.add_done_callback(news.put_nowait)
        try:
            await _send_all(news, len(tasks), transcript)
        finally:
            await cancel_all(tasks)
            for nest in nests:
                standing.update(nest.standing)

    def result(
        self, use: ToolUse, value: Any, status: Status = "done", hidden: Sequence[str] = ()
    ) -> ToolResult:
        output, most = as_output(value), self.limits.max_tool_output
        output = redacted(output, hidden) if hidden else output
        text, files = output.text, output.files
        if (excess := len(text) - most) > 0:
            text = f"{text[:most]}\n[Cut: {excess} more characters.]"
        if sum(len(file["url"]) for file in files) * 3 // 4 > self.limits.max_tool_file_bytes:
            names = ", ".join(map(label_of, files))
            text, files = f"{text}\n[Not shown, as larger than max_tool_file_bytes: {names}]", ()
        is_error = status != "done"
        return ToolResult(use.id, use.name, well_formed(text), is_error, tuple(files), status)

    async def _run(self, nest: Nest, running: "_Running") -> ToolResult:
        use, hidden = nest.use, running.hidden
        tool = self.tools[use.name]
        assert tool.execute is not None
        seconds = tool.timeout or self.limits.tool_timeout
        context = self._context(use, surface=running.surface, is_stopped=running.ended.is_set)
        NEST.set(nest)
        hosting, asks = HOSTING.get(), None
        if hosting.equip and _is_users(tool):
            ASKS.set(asks := Asks(nest, context))
            # For the agents that are its own affair.
            HOSTING.set(Hosting(run_code=hosting.run_code, guarded=self.scope.guarded))
        try:
            async with asyncio.timeout(seconds) as deadline:
                given = self._input(tool, use, hidden)
                value = await call(giving_output(tool.execute), given, context)
                return self.result(use, value, "done", hidden)
        except BaseException as error:  # a call left without a result would hang the round
            running.ended.set()
            if is_interruption(error) or isinstance(error, SuspendedError):
                raise
            if deadline.expired():
                late = (
                    f"{use.name} gave no result within {seconds:g} s. It may or may not have run."
                )
                return self.result(use, late, "unknown")
            return await self._failed(use, error, _status_after(error), hidden)
        finally:
            running.ended.set()
            if asks:
                await asks.aclose()

    async def _failed(
        self, use: ToolUse, error: BaseException, status: Status, hidden: Sequence[str]
    ) -> ToolResult:
        words: Any = failure_text(use.name, error)
        if is_fault(error):
            if hidden:
                trace = redact("".join(traceback.format_exception(error)), hidden)
                logger.error("tool %s raised\n%s", use.name, trace)
            else:
                logger.error("tool %s raised", use.name, exc_info=error)
            if self.on_error:
                async with within(self.limits.tool_timeout, "on_tool_error"):
                    words = await call(self.on_error, use.name, error)
        return self.result(use, words, status, hidden)

    def _input(self, tool: Tool, use: ToolUse, hidden: list[str]) -> Any:
        """A copy. An obscured value is not for another model, nor for the caller."""
        if tool.execute is None or isinstance(tool, Delegate):
            return copy.deepcopy(use.input)
        return obscured.revealed(use.input, self.scope.secrets, hidden)

    def _context(self, use: ToolUse, **more: Any) -> ToolContext:
        turn = self.scope.context
        return ToolContext(session_id=turn.session_id, call_id=use.id, data=turn.data, **more)


async def _send_all(news: _News, tasks: int, transcript: Transcript) -> None:
    while tasks:
        if not isinstance(item := await news.get(), asyncio.Future):
            await transcript.emit(item)
        elif not isinstance(item, asyncio.Task):
            if not item.done():
                item.set_result(None)
        elif item.cancelled():
            raise RuntimeError("a tool's task was cancelled from outside its turn")
        else:
            item.result()  # a fault of ours ends the turn
            tasks -= 1


def _is_users(tool: Tool) -> bool:
    return not isinstance(tool, Delegate) and tool.name != workflow_call.NAME


def _status_after(error: BaseException) -> Status:
    if isinstance(error, NotRunError):
        return "not_run"
    return "unknown" if isinstance(error, NoResultError) else "failed"


class _Running:
    """A call as its tool sees it, from any thread."""

    def __init__(self, use: ToolUse, news: _News) -> None:
        self.hidden: list[str] = []  # the obscured values that it was given
        self.ended = threading.Event()
        self._id, self._news = use.id, news
        self._loop = asyncio.get_running_loop()
        self._room = MAX_SURFACE_CHARACTERS

    def surface(self, surface_id: str, line: str) -> None:
        if not (isinstance(surface_id, str) and isinstance(line, str)):
            raise TypeError("a surface's id and line must be strings")
        if self.ended.is_set():  # a thread can't be cancelled, but this tells it to stop
            raise ToolError("This call has ended.")
        self._room -= len(line) + len(surface_id) + 100
        if self._room < 0:
            raise ToolError(f"A call may send {MAX_SURFACE_CHARACTERS} characters of surfaces.")
        line = well_formed(redact(line, self.hidden))
        event = events.Surface(well_formed(surface_id), line, self._id)
        self._loop.call_soon_threadsafe(self._news.put_nowait, event)
