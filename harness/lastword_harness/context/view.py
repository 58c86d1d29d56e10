"""What of a session one round is sent, and what is tried when a provider refuses that.

The session keeps everything. What a refusal teaches goes into its `memory` once the smaller view
has been answered, so that later turns are not refused for the same thing. What an outage seems to
teach is forgotten with the turn.
"""

import copy
import json
from collections.abc import Awaitable, Callable, Collection, Sequence
from dataclasses import dataclass, field
from typing import Any

from lastword_harness import events
from lastword_harness.content.files import label_of, without_files
from lastword_harness.content.messages import Memory, SessionMessage, files_in
from lastword_harness.content.sizes import BYTES_PER_TOKEN, estimate
from lastword_harness.context import summary
from lastword_harness.context.omissions import NOTE_TOKENS, Omissions
from lastword_harness.context.trimming import acceptable, trim_oldest
from lastword_harness.errors import HarnessError
from lastword_harness.models.base import Failure, Model, ModelRequest, Reply
from lastword_harness.sessions.transcript import Transcript
from lastword_harness.support.calling import call
from lastword_harness.support.large_json import is_brief, pieces
from lastword_harness.support.long_work import run_work

Trim = Callable[[Sequence[SessionMessage], int], Any]

MAX_SHRINKS = 10  # each halves the view


@dataclass(slots=True, kw_only=True)
class Viewer:
    """A turn's way of making views."""

    transcript: Transcript
    model_name: str
    context_tokens: int | None  # None: ask the model
    model: Model
    trim: Trim
    ask_for_summary: Callable[[ModelRequest], Awaitable[Reply]] | None
    summary_failed: bool = False  # it is not asked for again in this turn
    for_this_turn: Memory = field(default_factory=Memory)

    @property
    def memory(self) -> Memory:
        return self.transcript.session.get("memory", Memory()) | self.for_this_turn

    async def remember(self, news: Memory, is_lasting: bool = True) -> None:
        if self.for_this_turn or not is_lasting:  # whatever builds on a doubt is in doubt too
            self.for_this_turn |= news
        elif (memory := self.memory | news) != self.memory:
            await self.transcript.emit(events.Remember(memory))


class View:
    # Once it is made.
    messages: list[SessionMessage]
    omissions: Omissions

    def __init__(self, viewer: Viewer, request: ModelRequest) -> None:
        self._viewer = viewer
        self._request = request
        self._history = list(request.messages)
        self._fixed_tokens = 0
        self._shrinks = 0
        self._lessons: Memory = {}
        self._are_lessons_lasting = True

    @property
    def _known(self) -> Memory:
        return self._viewer.memory | self._lessons

    async def make(self) -> None:
        viewer, budget = self._viewer, await self._budget()
        withheld = set(self._known.get("withheld", ()))
        history = [
            without_files(message, lambda file: True) if at in withheld else message
            for at, message in enumerate(self._history)
        ]
        notes, covered = self._summary()
        rest = history[covered:]
        if viewer.trim is trim_oldest and not notes and sum(map(estimate, rest)) <= budget:
            view, lacking = acceptable(rest, rest), Omissions()
        else:
            for_summary = summary.room_for_summary(budget) if viewer.ask_for_summary else 0
            view = await self._trimmed(rest, max(0, budget - for_summary - NOTE_TOKENS))
            await self._summarise(_dropped(rest, view), budget)
            notes, covered = self._summary()
            lacking = Omissions.between(history[covered:], view)
        lacking.summarised = covered
        refused = (m for at, m in enumerate(self._history) if at in withheld and at >= covered)
        lacking.files.update(map(label_of, files_in(refused)))
        # A summary is made of users' words, so it does not get the system prompt's authority.
        told = filter(None, (notes and summary.as_text(notes, budget), lacking.note))
        opening = "\n\n".join(told)
        self.messages = [SessionMessage(role="user", content=opening), *view] if opening else view
        self.omissions = lacking

    async def lessen(self, failure: Failure) -> bool:
        """Leaves out what may have caused a refusal. False if there is nothing of the kind."""
        self._are_lessons_lasting &= failure.lasting
        return await (self._shrink() if failure.too_long else self._withhold_files(failure))

    async def keep_lessons(self) -> None:
        await self._viewer.remember(self._lessons, self._are_lessons_lasting)

    async def _budget(self) -> int:
        viewer = self._viewer
        self._fixed_tokens = self._fixed_tokens or await _fixed_tokens(self._request)
        most = viewer.context_tokens or await viewer.model.context_tokens(self._request)
        taught = self._known.get("limits", {}).get(viewer.model_name, most)
        return max(0, min(most, taught) - self._fixed_tokens)

    async def _shrink(self) -> bool:
        if self._shrinks == MAX_SHRINKS:
            return False
        self._shrinks += 1
        self._viewer.summary_failed = False  # its request may have been too long as well
        size, untried = sum(map(estimate, self.messages)), self._in_view(self._untried_files())
        limits = self._known.get("limits", {})
        self._lessons["limits"] = limits | {self._viewer.model_name: self._fixed_tokens + size // 2}
        await self.make()
        if lost := untried - self._in_view(untried):
            # A file's tokens are only a guess. The limit that shuts it out says nothing of the
            # model, and would leave the session with hardly any history for good.
            self._lessons = Memory(withheld=self._known.get("withheld", []))
            await self._withhold(lost)
            return True
        return sum(map(estimate, self.messages)) < size

    async def _withhold_files(self, failure: Failure) -> bool:
        """First those that no reply has followed yet. The user hears of those just sent."""
        if not (count := len(files_in(self.messages))):
            return False
        suspects = [
            self._untried_files() if failure.refused in ("files", "request") else [],
            self._earlier_files() if failure.refused == "files" else [],
        ]
        for more in filter(None, suspects):
            await self._withhold(more)
            if len(files_in(self.messages)) < count:
                return True
        return False

    async def _withhold(self, positions: Collection[int]) -> None:
        withheld = self._known.get("withheld", [])
        self._lessons["withheld"] = sorted({*withheld, *positions})
        await self.make()

    def _earlier_files(self) -> list[int]:
        """The positions of messages with files, but for one that the user has just sent."""
        history = self._history
        earlier = history[:-1] if history[-1]["role"] == "user" else history
        return [at for at, message in enumerate(earlier) if files_in([message])]

    def _untried_files(self) -> list[int]:
        """Those of them that no reply has followed."""
        replies = (at for at, message in enumerate(self._history) if message["role"] == "assistant")
        answered = max(replies, default=0)
        return [at for at in self._earlier_files() if at >= answered]

    def _in_view(self, positions: Collection[int]) -> set[int]:
        """Those whose files are all sent."""
        sent = {file["url"] for file in files_in(self.messages)} if positions else set()
        files = {at: files_in([self._history[at]]) for at in positions}
        return {at for at in positions if all(file["url"] in sent for file in files[at])}

    async def _trimmed(
        self, history: Sequence[SessionMessage], budget: int
    ) -> list[SessionMessage]:
        trim = self._viewer.trim
        if trim is trim_oldest:
            return acceptable(trim_oldest(history, budget), history)
        view = await call(trim, copy.deepcopy(history), budget)  # it may edit in place
        if not isinstance(view, list | tuple):
            raise HarnessError(f"trim must return a list of messages, not {type(view).__name__}")
        return acceptable(view, history)

    def _summary(self) -> tuple[str, int]:
        """And how many messages it stands for."""
        known = self._known if self._viewer.ask_for_summary else Memory()
        return known.get("summary", ""), known.get("summarised", 0)

    async def _summarise(self, dropped: Sequence[SessionMessage], budget: int) -> None:
        viewer, (notes, covered) = self._viewer, self._summary()
        if not dropped or viewer.summary_failed or (ask := viewer.ask_for_summary) is None:
            return
        notes, more = await summary.extend(notes, dropped, budget, self._request.options, ask)
        news = Memory(summary=notes, summarised=covered + more)
        if not more:
            viewer.summary_failed = True
        elif self._lessons:  # it stands or falls with the limit that called for it
            self._lessons |= news
        else:
            await viewer.remember(news)


async def _fixed_tokens(request: ModelRequest) -> int:
    """What the instructions and the tools take."""
    specs = [[tool.description, tool.input_schema] for tool in request.tools]
    steps = map(len, pieces(specs, json.JSONEncoder(default=dict)))
    size = await run_work("turn", not is_brief(specs), sum, steps)
    return (len(request.system_text) + size) // BYTES_PER_TOKEN


def _dropped(
    history: Sequence[SessionMessage], view: Sequence[SessionMessage]
) -> Sequence[SessionMessage]:
    """The messages before the first that the view has. It may have left out later ones too."""
    latest = max(0, len(history) - len(view))
    first = next((at for at in range(latest, -1, -1) if history[at] in view[:1]), None)
    asked = max((at for at, m in enumerate(history) if m["role"] == "user"), default=0)
    return history[: min(latest if first is None else first, asked)]
