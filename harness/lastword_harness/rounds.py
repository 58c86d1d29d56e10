"""One round: the model is asked until a reply passes the audit, or can't."""

import asyncio
import json
from dataclasses import replace
from functools import partial

from lastword_auditor.wire import Outcome, backoff
from lastword_harness.deltas import DeltaEmitter
from lastword_harness.json_size import MAX_DEPTH, excess
from lastword_harness.messages import LeftOut, well_formed
from lastword_harness.models.base import DeltaKind, Failure, Model, ModelRequest, Reply
from lastword_harness.spending import Spending
from lastword_harness.transcript import Transcript
from lastword_harness.view import Trim, View, Viewer


class Rounds:
    """The rounds of one turn."""

    def __init__(
        self, model: Model, spending: Spending, transcript: Transcript, trim: Trim, summarises: bool
    ) -> None:
        self.spending = spending
        self.limits = spending.limits
        self.left_out: LeftOut = {}  # of the requests that were answered
        self._model = model
        self._emit = transcript.emit
        self._count = 0
        self._viewer = Viewer(
            transcript=transcript,
            model_name=str(getattr(model, "name", "")),
            context_tokens=self.limits.context_tokens,
            trim=trim,
            ask_for_summary=partial(_ask_unseen, model, spending) if summarises else None,
        )

    async def ask(self, request: ModelRequest) -> Reply:
        """`request` has the whole history. Each try is sent a view that fits."""
        view, retries = View(self._viewer, request), 0
        await view.make()
        while True:
            reply = await self._try(replace(request, messages=view.messages))
            if (failure := reply.failure) is None:
                await view.keep_lessons()
                return reply
            may_retry = failure.retryable and retries < self.limits.retries
            if failure.too_long or not (may_retry or failure.is_arranged):
                if not await view.lessen(failure):
                    return reply
                request = replace(request, after=None)
                continue
            if not failure.is_arranged:
                retries += 1
                wait = (failure.wait or 0) + backoff(self.limits.retry_backoff, retries)
                await asyncio.sleep(wait)
            request = replace(request, after=failure)

    async def _try(self, request: ModelRequest) -> Reply:
        deltas = DeltaEmitter(self._emit)
        await deltas.begin(is_first=not self._count)
        self._count += 1
        reply = await self._model.reply(request, deltas.on_delta)
        self.spending.add(reply)
        if problem := self._too_large(reply):
            reply = Reply(outcome=Outcome.INVALID, failure=Failure(f"invalid: {problem}"))
        if reply.failure:
            await deltas.withdraw()
        kept = json.dumps([list(reply.parts), list(reply.sources)], ensure_ascii=False)
        parts, sources = json.loads(well_formed(kept))
        return replace(
            reply, parts=parts, sources=tuple(sources), thinking=well_formed(reply.thinking)
        )

    def _too_large(self, reply: Reply) -> str | None:
        """Once in the session, it would be copied and written out again in every later round."""
        most = self.limits.max_reply_values
        for kept in (list(reply.parts), reply.native):
            match excess(kept, most):
                case "values":
                    return f"the reply has more than max_reply_values ({most} JSON values)"
                case "depth":
                    return f"the reply is nested more than {MAX_DEPTH} deep"
        return None


async def _ask_unseen(model: Model, spending: Spending, request: ModelRequest) -> Reply:
    async def ignore(kind: DeltaKind, text: str) -> None:
        pass

    reply = await model.reply(request, ignore)
    spending.add(reply)
    return reply
