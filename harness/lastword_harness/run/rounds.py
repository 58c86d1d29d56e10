"""One round: the model is asked until a reply passes the audit, or can't."""

import asyncio
import json
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import takewhile

from lastword_auditor.wire import Outcome, retry_wait
from lastword_harness import events
from lastword_harness.content.messages import SessionMessage, parts_of, text_of, well_formed
from lastword_harness.context.view import Trim, View, Viewer
from lastword_harness.events import Stage
from lastword_harness.models import continuations
from lastword_harness.models.answers import EMPTY, is_empty, rejected
from lastword_harness.models.base import DeltaKind, Failure, Model, ModelRequest, Reply
from lastword_harness.models.codecs.fragments import OverLimit, TooDeep, TooManyValues
from lastword_harness.models.codecs.history import is_paused
from lastword_harness.run.scope import Spending
from lastword_harness.sessions.transcript import Listener, Transcript
from lastword_harness.support.large_json import excess
from lastword_harness.tools import output

_STAGES: dict[DeltaKind, Stage] = {
    "start": "started",
    "thinking": "reasoning",
    "text": "content",
    "call": "content",
    "end": "validating",
}


class Rounds:
    """The rounds of one turn."""

    def __init__(
        self, model: Model, spending: Spending, transcript: Transcript, trim: Trim, summarises: bool
    ) -> None:
        self.spending = spending
        self.limits = spending.limits
        self._model = model
        self._emit = transcript.emit
        self._count = 0
        self._viewer = Viewer(
            transcript=transcript,
            model_name=str(getattr(model, "name", "")),
            context_tokens=self.limits.context_tokens,
            model=model,
            trim=trim,
            ask_for_summary=partial(_ask_unseen, model, spending) if summarises else None,
        )

    async def ask(self, request: ModelRequest) -> Reply:
        """`request` has the whole history. Each try is sent a view that fits."""
        # The loop itself corrects a reply that lacks its typed result.
        is_typed = any(tool.name == output.NAME for tool in request.tools)
        has_answered = _has_answered(self._viewer.transcript.session["messages"])
        request = replace(request, may_be_empty=is_typed or has_answered)
        view, deltas = View(self._viewer, request), _DeltaEmitter(self._emit)
        retries = pauses = 0
        await view.make()
        while True:
            reply = await self._try(replace(request, messages=view.messages), deltas)
            if (failure := reply.failure) is None:
                if not continuations.is_partial(reply):
                    break
                pauses, deltas.so_far = pauses + 1, reply
                if limit := self.limit_reached(pauses):
                    reply = replace(reply, outcome=Outcome.INCOMPLETE, stop_reason=limit)
                    break
            elif (wait := self._wait_after(failure, retries)) is not None:
                retries += 1
                await asyncio.sleep(wait)
            elif pauses or not await view.lessen(failure):  # a token is for the same request
                return reply
        await view.keep_lessons()
        view.omissions.files.update(reply.files_left_out)
        self.spending.omit(view.omissions)
        return reply

    def limit_reached(self, pauses: int) -> str | None:
        if (left := self.spending.tokens_left) is not None and left <= 0:
            return "max_turn_tokens"
        return "max_pauses" if pauses > self.limits.max_pauses else None

    def _wait_after(self, failure: Failure, retries: int) -> float | None:
        """None for no retry, as with a hosted model, which has had the service's own."""
        if not failure.retryable or failure.too_long or retries >= self.limits.retries:
            return None
        return retry_wait(retries + 1, failure.wait or 0, self.limits.retry_backoff)

    async def _try(self, request: ModelRequest, deltas: "_DeltaEmitter") -> Reply:
        await deltas.begin(is_first=not self._count)
        self._count += 1
        so_far = deltas.so_far
        sent = continuations.request_after(so_far, request) if so_far else request
        reply = await self._model.reply(sent, deltas.on_delta)
        self.spending.add(reply)
        if so_far and not reply.failure:
            reply = continuations.joined(so_far, reply)
        if problem := self._too_large(reply):
            reply = Reply(outcome=Outcome.INVALID, failure=Failure(f"invalid: {problem}"))
        elif is_empty(reply) and not request.may_be_empty:
            reply = rejected(reply, EMPTY)
        if reply.failure:
            await deltas.withdraw()
        kept = json.dumps([list(reply.parts), list(reply.sources)], ensure_ascii=False)
        parts, sources = json.loads(well_formed(kept))
        return replace(
            reply, parts=parts, sources=tuple(sources), thinking=well_formed(reply.thinking)
        )

    def _too_large(self, reply: Reply) -> OverLimit | None:
        """Once in the session, it would be copied and written out again in every later round."""
        most = self.limits.max_reply_values
        for kept in (list(reply.parts), reply.native):
            if limit := excess(kept, most):
                return TooManyValues(most) if limit == "values" else TooDeep()
        return None


def _has_answered(messages: Sequence[SessionMessage]) -> bool:
    """Since the user last spoke: by a tool's form, or in a paused reply."""
    for message in takewhile(lambda message: message["role"] != "user", reversed(messages)):
        if "surfaces" in message:
            return True
        if is_paused(message) and text_of(parts_of(message)).strip():
            return True
    return False


async def _ask_unseen(model: Model, spending: Spending, request: ModelRequest) -> Reply:
    async def ignore(kind: DeltaKind, text: str) -> None:
        pass

    reply = await model.reply(request, ignore)
    spending.add(reply)
    return reply


class _DeltaEmitter:
    """Shows a model's deltas as events, and withdraws them if its reply does not pass."""

    def __init__(self, emit: Listener) -> None:
        self.so_far: Reply | None = None  # a part of the answer, which no later try withdraws
        self._emit = emit
        self._texts: list[str] = []
        self._shown: set[Stage] = set()
        self._halves: dict[DeltaKind, str] = {}

    async def begin(self, is_first: bool) -> None:
        if self._shown:  # the draft goes on
            return
        if not is_first:
            await self._emit(events.Progress("retry"))
        await self._emit(events.Progress("sent"))
        if self.so_far and self.so_far.thinking:
            await self.on_delta("thinking", self.so_far.thinking)
        if self.so_far and self.so_far.parts:
            await self.on_delta("text", text_of(self.so_far.parts))

    async def on_delta(self, kind: DeltaKind, text: str) -> None:
        if kind == "retry":
            await self.withdraw()
            await self.begin(is_first=False)
            return
        if (stage := _STAGES[kind]) not in self._shown:
            self._shown.add(stage)
            await self._emit(events.Progress(stage))
        if not text.isascii() or kind in self._halves:  # a surrogate pair may come in two deltas
            text = self._halves.pop(kind, "") + text
            if "\ud800" <= text[-1:] <= "\udbff":
                text, self._halves[kind] = text[:-1], text[-1]
            text = well_formed(text)
        if text and kind == "text":
            self._texts.append(text)
            await self._emit(events.Text(text, (self._texts, len(self._texts) - 1)))
        elif text and kind == "thinking":
            await self._emit(events.Thinking(text))

    async def withdraw(self) -> None:
        if self._shown & {"reasoning", "content"}:
            if self._texts:
                # Its empty snapshot clears the npm package's draft.
                await self._emit(events.Text(""))
            await self._emit(events.Discard())
        self._texts, self._shown, self._halves = [], set(), {}
