"""The one retry loop: attempts, until one is the receiver's or the plan has no other."""

import asyncio
from contextlib import suppress

from lastword.net.budget import MemoryBudget
from lastword.net.timers import Interrupt
from lastword.records.metrics.registry import Metrics
from lastword.records.origin import Span
from lastword.records.summary import NotRetried
from lastword.upstream.attempt import Attempt
from lastword.upstream.call import Receiver
from lastword.upstream.plan import Plan
from lastword_auditor.wire import AttemptResult, Ending


class Driver:
    def __init__(self, metrics: Metrics, capture_budget: MemoryBudget, span: Span | None) -> None:
        self.attempts: list[Attempt] = []
        self.is_stopped = False
        self._metrics = metrics
        self._capture_budget = capture_budget
        self._span = span
        self._backoff: Interrupt | None = None

    async def run(self, plan: Plan, receiver: Receiver) -> AttemptResult:
        """The last attempt's result."""
        call = await plan.first()
        while True:
            attempt = Attempt(call, self._metrics, self._capture_budget, self._span)
            receiver.on_attempt(call, attempt.audit, plan.may_follow(call))
            self.attempts.append(attempt)
            result = await attempt.run(receiver)
            last_event = attempt.tap.last_event if attempt.tap else None
            rejected = await receiver.on_end(result, last_event)
            plan.note(call, result, rejected)
            if self.is_stopped:
                return result
            if receiver.committed:
                if result.has_failed:  # with no retries at all, a reply commits at once
                    has_content = result.accepted and attempt.deadlines.first_content is not None
                    obstacle = None if has_content else plan.obstacle(call, result)
                    attempt.not_retried = obstacle or NotRetried.COMMITTED
                return result
            following = await plan.after(call, result, rejected)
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

    async def _wait(self, seconds: float) -> None:
        self._backoff = Interrupt()
        with suppress(TimeoutError), self._backoff:
            await asyncio.sleep(seconds)
        self._backoff = None
