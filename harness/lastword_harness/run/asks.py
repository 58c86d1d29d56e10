"""The turns that a user's own code begins, in a workflow's step or a hosted tool.

Each runs in its call's nest, with the host's settings, whichever object the code asks. The code
holds a second `Turn`, which repeats that one's events on the code's own event loop.

A step can wait for an approval: it is cancelled, and later run again. Its turns are recorded, so
that it then gets their events again, and none of their calls is made twice.
"""

import asyncio
from contextvars import ContextVar
from dataclasses import replace
from typing import Any, TypedDict

from lastword_auditor.wire import Outcome
from lastword_harness import events
from lastword_harness.content.messages import text_of
from lastword_harness.events import Event
from lastword_harness.run.nest import Nest, Nestable
from lastword_harness.run.scope import Assignment
from lastword_harness.run.turn import LEFT, Turn
from lastword_harness.sessions.reducer import reduce_all
from lastword_harness.sessions.session import Session
from lastword_harness.sessions.transcript import Listener, Transcript
from lastword_harness.support.calling import cancel_all, on_loop
from lastword_harness.support.hosting import HOSTING, UNHOSTED
from lastword_harness.tools.base import ToolContext

_UNRECORDED = events.Text | events.Thinking | events.Progress | events.Discard | events.Surface
_ASKS_OTHERWISE = (
    "step {!r} asked something else when it ran again after a decision: "
    "put what changes, such as the time, into a prompt layer"
)


class RecordedAsk(TypedDict):
    text: str  # of its message
    events: list[dict[str, Any]]
    ending: dict[str, Any] | None  # None while it waits


class Asks:
    def __init__(self, nest: Nest, context: ToolContext, can_wait: bool = False) -> None:
        self.waiting: dict[str, Session] = {}  # by tag
        self._is_open = True
        self._one_ended = asyncio.Event()
        self._nest, self._surface, self._can_wait = nest, context.surface, can_wait
        self._home, self._hosting = asyncio.get_running_loop(), HOSTING.get()
        if not can_wait:  # a tool that has begun is not held up halfway
            self._hosting = replace(self._hosting, attended=UNHOSTED.attended)
        self._running = 0
        self._tasks: set[asyncio.Task[Any]] = set()
        self.begin_step("", [])

    def begin_step(self, name: str, recordings: list[RecordedAsk]) -> None:
        self._step, self.recordings = name, list(recordings)
        self._unclaimed = list(range(len(recordings)))

    def takes(self, agent: Nestable) -> bool:
        return self._can_wait or self._hosting.governs(agent)

    def turn(self, agent: Nestable, session: Session, asked: Assignment) -> Turn[Any]:
        output = asked.output_or(agent.output)

        async def work(transcript: Transcript) -> Event:
            there = asyncio.get_running_loop()

            async def repeat(event: Event) -> None:
                await on_loop(there, lambda: transcript.emit(event))

            ending = await on_loop(self._home, lambda: self._begin(agent, session, asked, repeat))
            if output and isinstance(ending, events.Done) and ending.outcome is Outcome.COMPLETED:
                output.accept(ending.output)
            return ending

        return Turn(session, work, output)

    async def until_stuck(self) -> None:
        """Until some wait for an approval, and none runs. None begins after that."""
        while self._running or not self.waiting:
            self._one_ended.clear()
            await self._one_ended.wait()
        self._is_open = False

    async def aclose(self) -> None:
        self._is_open = False
        await cancel_all(self._tasks)

    async def _begin(
        self, agent: Nestable, session: Session, asked: Assignment, repeat: Listener
    ) -> Event:
        self._tasks.add(task := asyncio.create_task(self._answer(agent, session, asked, repeat)))
        task.add_done_callback(self._tasks.discard)
        return await task

    async def _answer(
        self, agent: Nestable, session: Session, asked: Assignment, repeat: Listener
    ) -> Event:
        if not self._is_open:
            return events.Error("the call that began this turn has ended", Outcome.CANCELLED)
        HOSTING.set(self._hosting)
        if (claimed := self._claim(asked)) is None:
            return events.Error(_ASKS_OTHERWISE.format(self._step), Outcome.ERROR)
        tag, recording = claimed
        self._running += 1
        try:
            earlier = list(filter(None, map(events.from_json, recording["events"])))
            for event in earlier:
                await repeat(event)
            if recording["ending"] and (ending := events.from_json(recording["ending"])):
                return ending
            if earlier:
                session = reduce_all(session, earlier)
                decisions = self._nest.decisions(tag, session)
                asked = replace(asked, opening=(), workflow=None, approvals=decisions)
            if not earlier or asked.approvals:
                turn = self._turn_of(agent, session, asked)
                if ending := await self._follow(turn, tag, recording, repeat):
                    return ending
                session = turn.session
            self.waiting[tag] = session
        finally:
            self._running -= 1
            self._one_ended.set()
        never: asyncio.Future[Event] = asyncio.Future()
        return await never

    def _claim(self, asked: Assignment) -> tuple[str, RecordedAsk] | None:
        """By its text. Until the step is back where it waited, a new one may be an old reworded."""
        text = "".join(event.text for event in asked.opening if isinstance(event, events.Message))
        at = next((at for at in self._unclaimed if self.recordings[at]["text"] == text), None)
        if at is not None:
            self._unclaimed.remove(at)
        elif any(self.recordings[at]["ending"] is None for at in self._unclaimed):
            return None
        else:
            at = len(self.recordings)
            self.recordings.append(RecordedAsk(text=text, events=[], ending=None))
        old = self.recordings[at]
        self.recordings[at] = {**old, "events": list(old["events"])}  # the session has the old
        return f"{self._nest.use.id} {self._step} {at}", self.recordings[at]

    def _turn_of(self, agent: Nestable, session: Session, asked: Assignment) -> Turn[Any]:
        scope, equip = self._nest.scope, self._hosting.equip
        scope = replace(scope, can_approve=scope.can_approve and self._can_wait)
        asked = replace(asked, data=scope.context.data if asked.data is None else asked.data)
        hosted: Nestable = equip(agent) if equip else agent
        return hosted.own_turn(session, asked, scope)

    async def _follow(
        self, turn: Turn[Any], tag: str, recording: RecordedAsk, repeat: Listener
    ) -> Event | None:
        """Gives its ending, unless it waits."""
        ending: Event | None = LEFT

        async def listen(event: Event) -> None:
            nonlocal ending
            if isinstance(event, events.Done | events.Error):
                is_waiting = isinstance(event, events.Done) and "pending" in turn.session
                ending = None if is_waiting else event
                return
            if isinstance(event, events.Surface):
                self._surface(event.surface_id, event.line)
            if self._can_wait and not isinstance(event, _UNRECORDED):
                text = text_of(event.parts) if isinstance(event, events.Round) else ""
                kept = [events.Text(text), event] if text else [event]
                recording["events"] += (events.to_json(each, snapshot=False) for each in kept)
            if event != events.Progress("done"):
                await repeat(event)

        try:
            await self._nest.follow(turn, tag, listen)
        finally:
            recording["ending"] = events.to_json(ending) if ending else None
        return ending


ASKS: ContextVar[Asks | None] = ContextVar("asks", default=None)
