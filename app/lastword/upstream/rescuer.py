"""Stands between a call's attempts and its receiver, who gets them as one reply.

attempt ─▶ join, after a break ─▶ audit of the whole ─▶ gate ─▶ receiver
"""

import asyncio

from lastword.net.budget import MemoryBudget
from lastword.net.headers import Headers
from lastword.upstream.attempt import Attempt
from lastword.upstream.call import Call, Receiver, ReceiverStopped
from lastword.upstream.gatekeeper import Gatekeeper
from lastword.upstream.prefills import has_prefill
from lastword.upstream.tap import Tap
from lastword_auditor.wire import (
    AttemptResult,
    Audit,
    Ending,
    Gate,
    Join,
    Judged,
    Shown,
    is_accepted,
    prospects_of,
    seam_of,
)

STEP_BYTES = 32 << 10  # of a reply that is read again in one turn of the loop


class Rescuer:
    """The `ReplyReader` of each attempt of one streamed call."""

    gate: Gate | None = None  # None if nothing could be rescued
    _attempt: Attempt  # that is being joined
    _whole: Tap  # the audit of the joined reply

    def __init__(self, receiver: Receiver, call: Call, budget: MemoryBudget) -> None:
        self._receiver = receiver
        self._keeper = Gatekeeper(receiver, call.upstream.settings, budget)
        self._join: Join | None = None
        self._is_joined = False  # the receiver is getting that join's attempt
        self._is_accepted = False

    def gate_for(self, call: Call, audit: Audit | None, may_retry: bool) -> Gate | None:
        """For an attempt whose receiver has nothing."""
        self.gate = self._join = None
        if audit and (may_retry or call.info.in_background):
            prospects = prospects_of(audit.dialect, call.info, has_prefill(call), call.read_outline)
            self.gate = Gate(audit, prospects) if may_retry or prospects.reconnects else None
        return self.gate

    async def read_shown(self, call: Call) -> tuple[Shown, Audit]:
        """What the receiver has, and an audit that has had just that."""
        audit, gate = call.new_audit(), self.gate
        assert audit and gate, "it has been shown something"
        await self._receiver.on_rescue(audit)
        self._whole, shown = Tap(audit), Shown(seam_of(audit.dialect))
        for at in range(0, gate.until, STEP_BYTES):
            shown.take(self._whole.hear(bytes(gate.body[at : min(at + STEP_BYTES, gate.until)])))
            await asyncio.sleep(0)
        return shown, audit

    def begin(self, join: Join, attempt: Attempt) -> None:
        def on_time() -> None:
            join.stop_waiting()
            if join.refusal:
                attempt.stop(Ending.NOT_JOINED)

        assert attempt.audit, "it is generation"
        join.begin(attempt.audit)
        self._join, self._attempt, self._is_joined = join, attempt, False
        self._keeper.limit_wait(on_time)

    def on_head(self, status: int, headers: Headers) -> None:
        self._is_accepted = is_accepted(status)
        if self._join is None:
            self._receiver.on_head(status, headers)

    def on_chunk(self, chunk: bytes, events: list[Judged]) -> bool:
        if self._join is not None:
            return self._pass_joined(self._join.take(chunk, events)) if self._is_accepted else True
        if (gate := self.gate) is not None and not gate.is_open and self._is_accepted:
            self._keeper.follow(gate, chunk, events)
        return self._receiver.on_chunk(chunk, events)

    async def drain(self) -> None:
        await self._receiver.drain()

    async def on_end(self, attempt: Attempt) -> tuple[AttemptResult, Judged | None] | None:
        """How the receiver's reply ended. None if it has had nothing of this attempt."""
        result, last_event = attempt.result, attempt.tap.last_event if attempt.tap else None
        if (join := self._join) is not None and self._is_accepted and not join.refusal:
            self._pass_on(join.close(last_event))
        await self._keeper.settle()
        if join is None:
            return result, last_event
        return (self._conclude(), self._whole.last_event) if self._is_joined else None

    def close(self) -> None:
        if self._is_joined:  # its receiver left first, as SDKs do at `[DONE]`
            self._conclude()
        self._keeper.close()

    def _conclude(self) -> AttemptResult:
        """To its receiver, a join that is refused late is the break that it failed to mend."""
        attempt, self._is_joined = self._attempt, False
        ending = Ending.END_OF_BODY if self._join and self._join.refusal else attempt.result.ending
        attempt.as_received = attempt.result_by(self._whole, ending)
        return attempt.as_received

    def _pass_joined(self, chunk: bytes) -> bool:
        is_ready = self._pass_on(chunk)
        if self._join and self._join.refusal:
            raise ReceiverStopped(Ending.NOT_JOINED)
        return is_ready

    def _pass_on(self, chunk: bytes) -> bool:
        assert self.gate and self._join, "it is joining"
        if not self._is_joined:
            if not self._join.is_proved or (self._join.refusal and not chunk):
                return True
            self.gate, self._is_joined = self.gate.following(self._whole.audit), True
            self._keeper.stop_timer()
            self._receiver.on_join(self.gate)
        events = self._whole.hear(chunk)
        if not self.gate.is_open:
            self._keeper.follow(self.gate, chunk, events)
        return self._receiver.on_chunk(chunk, events)
