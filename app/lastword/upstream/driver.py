"""The one retry loop: attempts, until one is the receiver's or the plan has no other."""

import asyncio
from contextlib import suppress

from lastword.net.budget import MemoryBudget
from lastword.net.timers import Interrupt
from lastword.records.metrics.registry import Metrics
from lastword.records.origin import Span
from lastword.upstream.attempt import Attempt
from lastword.upstream.call import Call, Receiver
from lastword.upstream.joining import Joining
from lastword.upstream.plan import Plan
from lastword.upstream.rescuer import Rescuer
from lastword_auditor.wire import AttemptResult, Ending, NotRetried, Rescue


class Driver:
    def __init__(self, metrics: Metrics, capture_budget: MemoryBudget, span: Span | None) -> None:
        self.attempts: list[Attempt] = []
        self.delivered = -1  # the attempt whose ending the receiver has
        self.is_stopped = False
        self._metrics = metrics
        self._capture_budget = capture_budget
        self._span = span
        self._backoff: Interrupt | None = None
        self._is_rejected = False  # that attempt, by the receiver, though the audit passed it

    async def run(
        self, plan: Plan, receiver: Receiver, rescuer: Rescuer | None = None
    ) -> AttemptResult:
        """How the receiver's reply ended. The `rescuer` is the receiver's own."""
        call = await plan.first()
        while True:
            attempt, may_follow = self._new_attempt(call), plan.may_follow(call)
            gate = rescuer.gate_for(call, attempt.audit, may_follow) if rescuer else None
            receiver.on_attempt(call, attempt.audit, may_follow, gate)
            await self._make(attempt, plan, receiver, rescuer if gate else None)
            refusal = await self._rescue(call, plan, receiver, rescuer) if rescuer else None
            attempt = self.attempts[self.delivered]
            result = attempt.as_received
            if self.is_stopped:
                return result
            if receiver.committed:
                if result.has_failed:  # with no retries at all, a reply commits at once
                    has_content = result.accepted and attempt.deadlines.first_content is not None
                    obstacle = None if has_content and not rescuer else plan.obstacle(call, result)
                    attempt.not_retried = refusal or obstacle or NotRetried.COMMITTED
                return result
            following = await plan.after(call, result, self._is_rejected)
            if result.has_failed and (following is None or following.call is not call):
                attempt.not_retried = plan.refusal
            if following is None:
                return result
            await receiver.on_retry()
            await self._wait(following.wait)
            if self.is_stopped:
                return result
            call = following.call

    def stop(self) -> None:
        """For a shutdown. `run` returns at once, with the last result that it has."""
        self.is_stopped = True
        if self._backoff is not None:
            self._backoff.fire()
        elif self.attempts:
            self.attempts[-1].stop(Ending.SHUTDOWN)

    abandon = stop  # it has no client to wait for

    def _new_attempt(self, call: Call) -> Attempt:
        attempt = Attempt(call, self._metrics, self._capture_budget, self._span)
        if self.attempts:
            is_same = call.as_fallback == self.attempts[-1].call.as_fallback
            attempt.rescue = Rescue.RETRY if is_same else Rescue.FALLBACK
        return attempt

    async def _make(
        self, attempt: Attempt, plan: Plan, receiver: Receiver, rescuer: Rescuer | None
    ) -> None:
        self.attempts.append(attempt)
        before, self.delivered, self._is_rejected = self.delivered, -1, False
        result = await attempt.run(rescuer or receiver)
        last_event = attempt.tap.last_event if attempt.tap else None
        if ended := await rescuer.on_end(attempt) if rescuer else (result, last_event):
            self._is_rejected = await receiver.on_end(*ended)
        else:
            self.delivered = len(self.attempts) - 2 if before == -1 else before
        plan.note(attempt.call, result, self._is_rejected)

    async def _rescue(
        self, call: Call, plan: Plan, receiver: Receiver, rescuer: Rescuer
    ) -> NotRetried | None:
        """Joins attempts to a reply that broke once it had begun. Gives why not, if none can be."""
        result = self.attempts[-1].as_received
        while result.has_failed and (gate := rescuer.gate) and not self.is_stopped:
            if gate.is_open or not gate.has_shown:
                return gate.refusal
            position = gate.until if gate.prospects.reconnects else None
            if refusal := plan.obstacle_to_join(call, result, position):
                return refusal
            joining = Joining(call, gate, *await rescuer.read_shown(call))
            if (refusal := joining.obstacle()) or not (following := plan.retry(call, result)):
                return refusal or plan.refusal
            await self._wait(following.wait)
            chosen = None
            with suppress(TimeoutError), self._interruptible():
                chosen = None if self.is_stopped else await joining.choose(self._metrics)
            self._backoff = None
            if isinstance(chosen, NotRetried):
                plan.refund()
                return chosen
            if chosen is not None and not self.is_stopped:
                join, attempt = chosen[0], self._new_attempt(chosen[1])
                attempt.rescue, attempt.shown_bytes = join.method, gate.until
                rescuer.begin(join, attempt)
                await self._make(attempt, plan, receiver, rescuer)
                result = attempt.as_received
                if attempt.call is not call:
                    attempt.call.drop_body()
                if join.refusal or (self.delivered != -1 and not result.has_failed):
                    plan.refund()
                    return join.refusal or NotRetried.DIVERGED
        return None

    def _interruptible(self) -> Interrupt:
        self._backoff = Interrupt()
        return self._backoff

    async def _wait(self, seconds: float) -> None:
        with suppress(TimeoutError), self._interruptible():
            await asyncio.sleep(0 if self.is_stopped else seconds)
        self._backoff = None
