"""A turn, as its caller holds it: events to iterate, a way to stop, and the session afterwards."""

import asyncio
import logging
import traceback
from collections.abc import AsyncIterator, Awaitable, Callable
from contextvars import ContextVar
from dataclasses import dataclass, replace
from typing import Any, Generic, Self, TypeVar

from lastword_auditor.wire import Outcome
from lastword_harness import events
from lastword_harness.content.messages import LeftOut, ToolUsePart, well_formed
from lastword_harness.errors import HarnessError
from lastword_harness.events import Event, Usage
from lastword_harness.sessions.reducer import CUT_SHORT, reduce_all
from lastword_harness.sessions.session import Session, awaits_approval, is_delegated, waiting_calls
from lastword_harness.sessions.transcript import Listener, Transcript
from lastword_harness.support.calling import is_ours
from lastword_harness.tools.output import Output

T = TypeVar("T")
Work = Callable[[Transcript], Awaitable[Event | None]]
LEFT = events.Error("the turn was left", Outcome.CANCELLED)
logger = logging.getLogger(__name__)


class TurnError(Exception):
    """A turn whose result was asked for gave no whole answer. `session` can go on.

    `result` has the part that there is, after a limit or a refusal.
    """

    def __init__(
        self, message: str, outcome: Outcome, session: Session, result: "Result[Any] | None" = None
    ) -> None:
        super().__init__(message)
        self.outcome = outcome
        self.session = session
        self.result = result

    def __reduce__(self) -> tuple[type[Self], tuple[object, ...]]:
        """So that it can leave a worker process."""
        return type(self), (str(self), self.outcome, self.session, self.result)


@dataclass(frozen=True, slots=True, kw_only=True)
class Result(Generic[T]):
    text: str
    outcome: Outcome
    stop_reason: str
    usage: Usage
    session: Session
    output: T | None = None  # a typed result, if the outcome is `completed`, or a workflow's
    waiting: tuple[ToolUsePart, ...] = ()  # calls that need an approval, or a result of yours
    left_out: LeftOut | None = None  # what the model was not sent


# Where it is set, it has the latest result of each session, by id.
RESULTS: ContextVar[dict[str, Result[Any]] | None] = ContextVar("results", default=None)


class Turn(Generic[T]):
    """Nothing happens until it is iterated, and it never runs ahead of its reader."""

    def __init__(self, session: Session, work: Work, output: Output | None = None) -> None:
        self._transcript = Transcript(session, _ignore)
        self._work = work
        self._output = output
        self._listener: Listener | None = None
        self._scope: asyncio.Timeout | None = None
        self._task: asyncio.Task[None] | None = None
        self._stop: events.Error | None = None
        self._ending: Event | None = None
        self._has_spoken = False
        self._is_left = False
        self._is_stopping = False

    @property
    def session(self) -> Session:
        """The session so far, fit for the next turn however this one ended or was left."""
        transcript = self._transcript
        if not self._has_spoken or self._ending is not None:
            return transcript.session
        return reduce_all(transcript.session, transcript.failing_events(LEFT, is_stop=True))

    def closing_results(self) -> list[events.ToolResult]:
        """For the calls that lack one, if the turn ends here."""
        return self._transcript.closing_results()

    def stop(
        self, reason: str = "the turn was stopped", outcome: Outcome = Outcome.CANCELLED
    ) -> None:
        """Close the model's request and cancel the tools. The events end in an `error`."""
        self._stop = self._stop or events.Error(reason, outcome)
        scope, self._scope = self._scope, None
        if scope is not None and not self._is_left:
            self._is_stopping = True
            scope.reschedule(0)

    async def result(self) -> Result[T]:
        """Run to the end. Raises `TurnError` unless there is a whole answer, or a call waits."""
        if self._listener is None:
            await self.run(_ignore)
        match ending := self._ending:
            case events.Done(text, usage, stop_reason, outcome):
                output = self._output if outcome is Outcome.COMPLETED else None
                session = self.session
                result: Result[T] = Result(
                    text=text,
                    outcome=outcome or Outcome.COMPLETED,
                    stop_reason=stop_reason,
                    usage=usage,
                    session=session,
                    output=output.value if output and output.accepted else ending.output,
                    waiting=tuple(c for c in waiting_calls(session) if _needs_caller(c, session)),
                    left_out=ending.left_out,
                )
                if (results := RESULTS.get()) is not None:
                    results[session["id"]] = result
                if outcome in CUT_SHORT:
                    words = f"the answer is not whole ({outcome}: {stop_reason})"
                    raise TurnError(words, result.outcome, session, result)
                return result
            case events.Error(message, outcome):
                raise TurnError(message, outcome or Outcome.ERROR, self.session) from ending._cause
        raise HarnessError("this turn has no result: it was left early, or had nothing to run")

    async def run(self, listener: Listener) -> None:
        """The same events as iterating gives, pushed to `listener` in the caller's own task."""
        self._refuse_a_second_run()
        self._listener, self._transcript.send = listener, self._send
        try:
            await self._run_to_ending()
        finally:
            # Both lead back to this turn. As a cycle it would keep its session until a full
            # collection, which a few large strings never bring about.
            self._listener = self._transcript.send = _ignore

    async def _run_to_ending(self) -> None:
        transcript = self._transcript
        ending = await self._work_until_stopped()
        if isinstance(ending, events.Error):
            is_stop = (
                self._has_spoken and ending is self._stop and ending.outcome is Outcome.CANCELLED
            )
            ending = replace(ending, message=well_formed(ending.message))
            *closing, ending = transcript.failing_events(ending, is_stop)
            for event in closing:
                await transcript.emit(event)
        elif ending is not None:
            await transcript.emit(events.Progress("done"))
        if ending is not None:
            self._ending = ending
            await transcript.emit(ending)

    async def __aiter__(self) -> AsyncIterator[Event]:
        self._refuse_a_second_run()
        queue: asyncio.Queue[Event | None] = asyncio.Queue()

        async def hand_over(event: Event) -> None:
            if self._is_left:
                raise asyncio.CancelledError
            queue.put_nowait(event)
            await queue.join()

        self._task = task = asyncio.create_task(self.run(hand_over))
        task.add_done_callback(lambda _: queue.put_nowait(None))
        try:
            while event := await queue.get():
                yield event
                queue.task_done()
            if not task.cancelled():
                task.result()
        finally:
            await self.aclose()

    async def aclose(self) -> None:
        """Leave a turn that is being iterated, and wait until it has let go of everything."""
        if self._task is None or self._task.done():
            return
        # Only once: a second cancellation would interrupt the closing of the model's connection.
        if not (self._is_left or self._is_stopping):
            self._task.cancel()
        self._is_left = True
        await asyncio.wait([self._task])

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.aclose()

    def _refuse_a_second_run(self) -> None:
        if self._listener is not None:
            raise HarnessError("a turn runs once: call send again for another")

    async def _work_until_stopped(self) -> Event | None:
        if self._stop:
            return self._stop
        try:
            async with asyncio.timeout(None) as scope:
                self._scope = scope
                return await self._work(self._transcript)
        except Exception as error:
            if scope.expired():
                return self._stop
            logger.info("the turn failed", exc_info=error)
            return failure_of(error)
        finally:
            self._scope, self._is_stopping = None, False

    async def _send(self, event: Event) -> None:
        assert self._listener is not None
        self._has_spoken = True
        await self._listener(event)
        if self._is_stopping:
            await asyncio.sleep(0)  # a listener's own stop() strikes here, before a tool can start


def failure_of(error: Exception) -> events.Error:
    """Events go to pages, and an exception's words have held a database's password."""
    *_, (frame, _) = traceback.walk_tb(error.__traceback__)
    words = f": {error}" if is_ours(frame.f_globals.get("__name__")) else ""
    return events.Error(f"{type(error).__name__}{words}", Outcome.ERROR, error)


def _needs_caller(call: ToolUsePart, session: Session) -> bool:
    if "via" in call:
        return awaits_approval(session, call["id"])
    return not is_delegated(session, call["id"])


async def _ignore(event: Event) -> None:
    pass
