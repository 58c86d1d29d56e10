"""The attempts that one call may take: its upstream and then each fallback, with their retries."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from time import monotonic

from lastword.net.errors import HttpError
from lastword.records.metrics.registry import Metrics
from lastword.records.summary import NotRetried
from lastword.upstream.call import Call
from lastword.upstream.upstream import Upstream
from lastword_auditor.wire import AttemptResult, ReplayLimits, ResultKind, retry_wait

# Gives the call for a fallback, and the model that the settings name there, if any. It gives None
# for a fallback that can't serve the call, and raises `HttpError` if its key may not be used.
Redirect = Callable[[Upstream, str | None], Awaitable[Call | None]]
# The provider may well read a body that we can't, such as one in an encoding that we lack.
_UNKNOWN_LIMITS = ReplayLimits(has_effects=True, needs_state=True)


@dataclass(frozen=True, slots=True)
class NextAttempt:
    call: Call
    wait: float = 0


class Plan:
    def __init__(
        self,
        call: Call,
        upstreams: Mapping[str, Upstream],
        metrics: Metrics,
        redirect: Redirect,
        retries: int | None = None,
    ) -> None:
        """`retries` is an agent's own number, in place of each upstream's."""
        settings = call.upstream.settings
        self._own_retries = retries
        self._call = call
        self._upstreams = upstreams
        self._metrics = metrics
        self._redirect = redirect
        self._deadline = monotonic() + settings.retry_deadline
        self._fallbacks = list(settings.fallbacks) if call.is_audited else []
        self.refusal: NotRetried | None = None  # why `after` last gave no retry
        self._retries = 0  # at the upstream whose turn it is

    async def first(self) -> Call:
        upstream = self._call.upstream
        skipped = self._fallbacks and not upstream.breaker.admits()
        if skipped and (fallback := await self._next_fallback()):
            self._metrics.note_decision(upstream.name, "skip")
            return fallback
        return self._call

    def may_follow(self, call: Call) -> bool:
        """Whether another attempt is possible once this call has been sent."""
        in_hand = call.is_audited and (self._has_retries(call) or bool(self._fallbacks))
        return in_hand and not self._replay_limits.has_effects

    def note(self, call: Call, result: AttemptResult, rejected: bool) -> None:
        """Tell the upstream's budget and breaker how an attempt ended."""
        if result.report is None:
            return
        upstream = call.upstream
        if self._retries == 0:
            upstream.budget.earn()
        elif result.has_failed or rejected:
            upstream.budget.charge()
        if result.kind is ResultKind.ANSWER or result.is_outage:
            upstream.breaker.note(result.has_failed)

    async def after(self, call: Call, result: AttemptResult, rejected: bool) -> NextAttempt | None:
        """What follows an attempt that the receiver is not committed to."""
        may_retry = (rejected or result.retryable) and self._has_retries(call)
        may_fail_over = result.fails_over and bool(self._fallbacks)
        self.refusal = self.obstacle(call, result)
        if not (may_retry or may_fail_over) or (result.was_sent and not self.may_follow(call)):
            return None
        if monotonic() > self._deadline:
            self._refuse(call, NotRetried.TOO_LATE)
            return None
        is_down = may_fail_over and call.upstream.breaker.is_open
        if is_down and (found := await self._fail_over(call)):
            return found
        if may_retry and (found := self._retry(call, result)):
            return found
        return await self._fail_over(call) if may_fail_over else None

    def obstacle(self, call: Call, result: AttemptResult) -> NotRetried | None:
        """What rules a retry out, whatever the time and the budget."""
        if not result.retryable:
            return NotRetried.PERMANENT
        if not self._has_retries(call):
            return NotRetried.RETRIES_USED if self._retries else NotRetried.NO_RETRIES
        return NotRetried.HAS_EFFECTS if result.was_sent and not self.may_follow(call) else None

    def _refuse(self, call: Call, why: NotRetried) -> None:
        self.refusal = why
        self._metrics.note_decision(call.upstream.name, why)

    def _has_retries(self, call: Call) -> bool:
        own = self._own_retries
        return self._retries < (call.upstream.settings.retries if own is None else own)

    def _retry(self, call: Call, result: AttemptResult) -> NextAttempt | None:
        upstream, settings = call.upstream, call.upstream.settings
        wait = retry_wait(
            self._retries + 1, result.wait, settings.retry_backoff, settings.max_retry_wait
        )
        if wait is None or monotonic() + wait > self._deadline:
            self._refuse(call, NotRetried.TOO_LATE)
            return None
        if not upstream.budget.allows_retry:
            self._refuse(call, NotRetried.OVER_BUDGET)
            return None
        self._metrics.note_decision(upstream.name, "retry")
        self._retries += 1
        return NextAttempt(call, wait)

    async def _fail_over(self, failed: Call) -> NextAttempt | None:
        if (call := await self._next_fallback()) is None:
            return None
        self._metrics.note_decision(failed.upstream.name, "failover")
        self._retries = 0
        return NextAttempt(call)

    async def _next_fallback(self) -> Call | None:
        if self._call.method != "POST" or self._replay_limits.needs_state:
            return None
        while self._fallbacks:
            target = self._fallbacks.pop(0)
            upstream = self._upstreams[target.upstream]
            try:
                call = await self._redirect(upstream, target.model)
            except HttpError:
                self._metrics.note_decision(upstream.name, "key_not_lent")
                continue
            # Another model at the same upstream is a way out of that upstream's failures.
            if call and (upstream is self._call.upstream or upstream.breaker.admits()):
                return call
        return None

    @cached_property
    def _replay_limits(self) -> ReplayLimits:
        call = self._call
        if call.dialect is None or call.method != "POST":
            return ReplayLimits()
        request = call.read_outline()
        return _UNKNOWN_LIMITS if request is None else call.dialect.replay_limits(request)
