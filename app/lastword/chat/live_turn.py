"""A turn that runs in this process: its events, for listeners here, and its writes to the store.

An event that changes the session is stored before anyone hears of it, and before the turn goes on.
So a `done` that a client saw survives a crash, and no tool starts before its call is on disk.
Deltas are not waited for. They are written with the next such event, or for another replica.
Files are taken out of an event before that, so that the store and all listeners get references.
"""

import asyncio
import logging
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, replace
from time import monotonic
from typing import Any

from lastword.chat.store.leases import Lease, LeaseLostError, Leases
from lastword.chat.store.references import NewFiles, may_have_files, swap_in_event
from lastword.chat.store.rows import Change, Numbered, count_unchanged
from lastword.database import DatabaseError
from lastword.runtime.auth.users import User
from lastword_auditor.wire import Outcome
from lastword_harness import Session, Turn, events
from lastword_harness.content.messages import calls_of
from lastword_harness.frontends.base import Note
from lastword_harness.sessions.open_rounds import RoundEvent, call_of
from lastword_harness.sessions.reducer import CUT_SHORT, Fold
from lastword_harness.sessions.session import reserved_calls, unanswered
from lastword_harness.support.hosting import HOSTING, Hosting
from lastword_harness.support.large_json import is_brief
from lastword_harness.support.long_work import run_work

RETRY_SECONDS = 1.2  # a write that failed sooner than this is made again
BATCH = 500  # events that a listener gets at once
RETURN_SECONDS = 10  # for a page that has gone, before a call with effects
FINISH_SECONDS = 10  # for a tool with effects, whose turn is to stop
REPLACED = "a new message replaced this turn"
NOBODY_LISTENS = "the turn was stopped: its page had gone before a tool could begin"
SHUT_DOWN = "the server shut down before the turn ended"
_ENDINGS = (events.Done, events.Error)
_CHANGES = (
    events.Message,
    events.ToolResult,
    events.ApprovalRequest,
    events.Approval,
    events.Delegation,
    events.EarlierCalls,
    *_ENDINGS,
)
logger = logging.getLogger(__name__)


class LiveTurn:
    def __init__(
        self,
        turn: Turn[Any],
        lease: Lease,
        leases: Leases,
        session: Session,
        last_event: int,
        on_event: Callable[[events.Event], None],
        user: User,
    ) -> None:
        self.lease = lease
        self.listeners = 0
        self.is_heard_elsewhere = False
        self.needs_listener = False  # its client's Stop only closes the connection
        self.ended = asyncio.Event()
        self._turn = turn
        self._leases = leases
        self._on_event = on_event
        self._user = user
        self._first_id = last_event + 1
        self._events: list[events.Event] = []
        self._shown = self._written = self._folded = 0  # counts of `_events`
        self._stored = session  # as its rows have it
        self._fold = Fold(session)  # with the events that were stored since
        self._waiting: set[str] = set()  # calls with no result, once this turn has written them
        self._is_queued = False  # as this turn last wrote it, a call waits for an approver
        self._files = NewFiles()
        self._earlier_messages = session["messages"]
        self._has_opened = False
        self._has_obscured = False  # it has shown such a field
        self._is_approvers = False  # an approver's decision began it
        self._working = 0  # tools with effects
        self._stopping: str | None = None  # the reason, while those finish
        self._news = asyncio.Event()
        self._writing = asyncio.Lock()

    async def run(self, hosting: Hosting) -> None:
        HOSTING.set(replace(hosting, attended=self._attended, at_work=self._at_work))
        cause = "see the server's log"
        try:
            await self._turn.run(self._take)
        except (DatabaseError, LeaseLostError) as error:
            logger.warning("a turn could not be stored: %s", str(error) or "its lease is lost")
            if isinstance(error, LeaseLostError):
                cause = "its session is deleted, or its process stalled for longer than turn_lease"
        except Exception:
            logger.exception("a turn failed as it ended")
        finally:
            if not (self._shown and isinstance(self._events[self._shown - 1], _ENDINGS)):
                words = f"the turn could not be stored: {cause}"
                self._events[self._shown :] = [events.Error(words, Outcome.ERROR)]
                self._show(len(self._events))
            self.ended.set()
            self._news.set()

    def cancel(self, reason: str) -> None:
        """Only whoever began a turn, by asking for its stop, cuts a tool off halfway."""
        if not self._working or (reason != REPLACED and not self._is_approvers):
            self._turn.stop(reason)
        elif self._stopping is None:
            self._stopping = reason
            asyncio.get_running_loop().call_later(FINISH_SECONDS, self._turn.stop, reason)

    async def _attended(self) -> None:
        """A page that reloads comes back."""
        deadline = monotonic() + RETURN_SECONDS
        while self._stopping or (
            self.needs_listener and not (self.listeners or self.is_heard_elsewhere)
        ):
            if monotonic() > deadline and not self._working:
                self.cancel(NOBODY_LISTENS)
            await asyncio.sleep(0.05)

    @contextmanager
    def _at_work(self) -> Iterator[None]:
        self._working += 1
        try:
            yield
        finally:
            self._working -= 1
            if self._stopping and not self._working:
                self._turn.stop(self._stopping)

    def lose_lease(self) -> None:
        self._turn.stop("the turn's lease is lost", Outcome.ERROR)

    def stop(self) -> None:
        self._turn.stop(SHUT_DOWN, Outcome.ERROR)

    def abandon(self) -> None:
        """Its lease will lapse, and then another process closes it."""

    async def follow(self, after: int) -> AsyncIterator[list[Numbered]]:
        position = max(0, after + 1 - self._first_id)
        while position < self._shown or not self.ended.is_set():
            if position >= self._shown:
                await self._news.wait()
                continue
            batch = self._events[position : min(self._shown, position + BATCH)]
            yield [Numbered(*pair) for pair in enumerate(batch, self._first_id + position)]
            position += len(batch)
            if len(batch) == BATCH:  # a replay would not wait until it had caught up
                await asyncio.sleep(0)

    async def share_deltas(self) -> None:
        """For a listener on another replica."""
        if not self._writing.locked() and self._written < self._shown:
            async with self._writing:
                count = self._shown
                await self._leases.write(
                    self.lease, Change(events=self._numbered(self._written, count))
                )
                self._written = count

    async def _take(self, event: events.Event) -> None:
        self._events.append(event := without_details(event))
        if is_surface := isinstance(event, events.Surface):
            # Only a form that is stored tells which of a press's values to hide.
            self._has_obscured |= "obscured" in event.line
        if _changes_session(event) or (is_surface and self._has_obscured):
            # Shielded, because a stop can't call back a write that has begun.
            storing = asyncio.create_task(self._store(len(self._events)))
            # After a stop nobody hears how it went. The turn's last write makes up for a failure.
            storing.add_done_callback(lambda done: done.cancelled() or done.exception())
            await asyncio.shield(storing)
        elif self._shown == len(self._events) - 1:
            self._show(self._shown + 1)

    async def _store(self, count: int) -> None:
        async with self._writing:
            await self._take_files_out(count)
            fresh = self._numbered(self._folded, count)
            if self._only_adds_to_round(fresh):
                await self._store_events(fresh, count)
            else:
                await self._store_session(fresh, count)
            self._show(count)

    async def _take_files_out(self, count: int) -> None:
        for at, event in enumerate(self._events[self._folded : count], self._folded):
            if may_have_files(event):
                is_long = not is_brief(events.to_json(event))
                self._events[at] = await run_work(
                    "turn", is_long, swap_in_event, event, self._files.take
                )

    def _only_adds_to_round(self, fresh: list[Numbered]) -> bool:
        """Whether the stored round is still pending after these, and the approvers' queue true."""
        waiting = self._waiting | {
            e.id for _, e in fresh if isinstance(e, events.ToolUse) and e.via
        }
        answered = {event.id for _, event in fresh if isinstance(event, events.ToolResult)}
        return len(answered) < len(waiting) and all(
            isinstance(event, events.Progress | events.Step)
            or (isinstance(event, RoundEvent) and self._is_plain(event, waiting))
            for _, event in fresh
        )

    def _is_plain(self, event: RoundEvent, waiting: set[str]) -> bool:
        match event:
            case events.Approval(by=str()) | events.Approval(withdrawn=True):
                return False
            case events.ApprovalRequest() if event.approvers and not self._is_queued:
                return False
        return call_of(event) in waiting

    async def _store_events(self, fresh: list[Numbered], count: int) -> None:
        """Readers fold these in. Writing the round anew for each of its calls is quadratic."""
        if not all(isinstance(event, events.Progress) for _, event in fresh):
            await self._write(Change(events=self._numbered(self._written, count)))
            self._written = count
        for _, event in fresh:
            self._fold.add(event)
            if isinstance(event, events.ToolUse):
                self._waiting.add(event.id)
            elif isinstance(event, events.ToolResult):
                self._waiting.discard(event.id)
        self._folded = count

    async def _store_session(self, fresh: list[Numbered], count: int) -> None:
        fold, notes, last = Fold(self._fold.session), [], self._events[count - 1]
        left_at = None  # an error belongs to the exchange that failed, not to the one that is back
        for id, event in fresh:
            if isinstance(event, events.Switch) and isinstance(last, events.Error):
                left_at = len(fold.session["messages"])
            fold.add(event)
            if self._needs_note(event, fold):
                position = left_at or len(fold.session["messages"])
                notes.append((id, Note(position, events.to_json(event))))
        session = fold.session
        is_question = isinstance(last, events.Message) and last.id is not None  # no correction
        if (
            session is not self._stored
            or notes
            or isinstance(last, (events.EarlierCalls, *_ENDINGS))
        ):
            change = Change(
                events=self._numbered(self._written, count),
                notes=notes,
                session=session,
                kept=count_unchanged(self._stored, session),
                opens_turn=is_question and not self._has_opened,
                moves_branches=session.get("branches") is not self._stored.get("branches"),
                asker=asdict(self._user),
                ends_turn=isinstance(last, _ENDINGS),
            )
            await self._write(change)
            self._stored, self._written = session, count
        self._fold, self._folded = fold, count
        self._waiting = (
            {c["id"] for c in unanswered(session["pending"])} if "pending" in session else set()
        )
        self._is_queued = bool(reserved_calls(session))

    def _needs_note(self, event: events.Event, fold: Fold) -> bool:
        """Whether the messages alone would lose what this event said."""
        if not isinstance(event, events.Done):
            return isinstance(event, events.Discard | events.Error)
        # The verdict of a turn that changed no message would be taken for that of the one before.
        session = fold.session
        has_spoken = session["messages"] is not self._earlier_messages
        is_cut_short = event.outcome in CUT_SHORT  # by its stop reason
        says_more = not event.text or event.output is not None or is_cut_short or event.left_out
        return has_spoken and bool(says_more) and event.outcome is not Outcome.TOOL_USE

    async def _write(self, change: Change) -> None:
        deadline = monotonic() + RETRY_SECONDS
        while True:
            try:
                await self._leases.write(self.lease, replace(change, files=self._files))
                self._files = NewFiles()
                self._has_opened |= change.opens_turn
                return
            except DatabaseError:
                if monotonic() > deadline:
                    raise
                await asyncio.sleep(0.5)

    def _numbered(self, start: int, end: int) -> list[Numbered]:
        return [
            Numbered(*pair) for pair in enumerate(self._events[start:end], self._first_id + start)
        ]

    def _show(self, count: int) -> None:
        for event in self._events[self._shown : count]:
            self._on_event(event)
            if isinstance(event, events.Approval) and event.by:
                self._is_approvers = True
                decision = "approved" if event.approved else "denied"
                logger.info(
                    "%a %s the call %a of %a", event.by, decision, event.id, self._user.name
                )
        self._shown = max(self._shown, count)
        self._news.set()
        self._news.clear()


def _changes_session(event: events.Event) -> bool:
    if isinstance(event, events.Round):
        return not calls_of(event.parts)  # or it is stored with its calls, before any of them runs
    return isinstance(event, _CHANGES) or (
        isinstance(event, events.Progress) and event.stage == "tool"
    )


def without_details(error: events.Event) -> events.Event:
    """An exception's words are for the operator, and not for a stranger's browser."""
    if not isinstance(error, events.Error) or (cause := error._cause) is None:
        return error
    if isinstance(cause, DatabaseError):
        logger.warning("a turn could not be stored: %s", cause)
    elif not isinstance(cause, LeaseLostError):
        logger.error("an agent failed", exc_info=cause)
    return replace(
        error, message=f"the agent failed ({type(cause).__name__}): see the server's log"
    )
