"""The attempts that one call may take: its upstream and then each fallback, with their retries."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from time import monotonic

from lastword.net.bodies.long_json import is_long
from lastword.net.errors import HttpError
from lastword.records.metrics.registry import Metrics
from lastword.records.stream_log.holders import Holders
from lastword.settings.fields import Target
from lastword.upstream.call import Call
from lastword.upstream.upstream import Upstream
from lastword_auditor.wire import (
    AttemptResult,
    NotRetried,
    ReplayLimits,
    ResultKind,
    is_break,
    references_in,
    retry_wait,
)
from lastword_harness.support.long_work import run_work

# Gives the call for a fallback, and the model that the settings name there, if any. It gives None
# for a fallback that can't serve the call, and raises `HttpError` if its key may not be used.
Redirect = Callable[[Upstream, str | None], Awaitable[Call | None]]
# The provider may well read a body that we can't, such as one in an encoding that we lack.
_UNKNOWN_LIMITS = ReplayLimits(has_effects=True, needs_state=True)
MAX_RECONNECTED_BREAKS = 20


@dataclass(frozen=True, slots=True)
class NextAttempt:
    call: Call
    wait: float = 0


def is_refusal(failure: AttemptResult) -> bool:
    """It concerns one account or model, so a fallback's tells the client nothing."""
    return not failure.retryable or failure.kind is ResultKind.RATE_LIMITED


class Plan:
    def __init__(
        self,
        call: Call,
        upstreams: Mapping[str, Upstream],
        metrics: Metrics,
        redirect: Redirect,
        retries: int | None = None,
        holders: Holders | None = None,
        mode: str | None = None,
    ) -> None:
        """`retries` is an agent's own number, in place of each upstream's.

        An agent has no `holders`, since its request is written anew for each upstream.
        """
        settings = call.upstream.settings
        self._own_retries = 0 if call.on_upgrade else retries
        self._holders = holders
        self._mode = mode
        self._call = call
        self._upstreams = upstreams
        self._metrics = metrics
        self._redirect = redirect
        self._deadline = monotonic() + settings.retry_deadline
        self._is_skipped = False  # the call's own upstream, which may yet be tried
        self._references: set[bytes] | None = None
        on_socket = call.carrier or call.on_upgrade
        # A socket's next request may build on this one, and can't follow it elsewhere.
        self._fallbacks = list(settings.fallbacks) if call.is_audited and not on_socket else []
        self.refusal: NotRetried | None = None  # why `after` last gave no retry
        self._retries = 0  # at the upstream whose turn it is
        self._has_refunded = False
        self._positions: set[int] = set()  # from which a reply was reconnected

    async def first(self) -> Call:
        upstream = self._call.upstream
        if not self._fallbacks:
            return self._call
        # One with effects gets no second attempt.
        if holder := await self._holder(asks_database=self._replay_limits.has_effects):
            return holder
        if not upstream.breaker.admits() and (fallback := await self._next_fallback()):
            self._is_skipped = True
            self._metrics.note_decision(upstream.name, "skip")
            return fallback
        return self._call

    def may_follow(self, call: Call) -> bool:
        """Whether another attempt is possible once this call has been sent."""
        in_hand = self._has_retries(call) or bool(self._fallbacks) or self._is_skipped
        may_repeat = call.is_audited and in_hand and not call.needs_socket
        return may_repeat and not self._replay_limits.has_effects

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
        self.refusal = self.obstacle(call, result)
        is_own_failure = result.has_failed and call is self._call and self._retries == 0
        if is_own_failure and self.may_follow(call) and (holder := await self._holder(True)):
            return NextAttempt(holder)
        if (found := await self._after_failure(call, result, rejected)) or not self._is_skipped:
            return found
        if result.has_failed and is_refusal(result) and self.may_follow(call):
            self._is_skipped, self._retries, self._fallbacks = False, 0, []
            return NextAttempt(self._call)
        return None

    async def _after_failure(
        self, call: Call, result: AttemptResult, rejected: bool
    ) -> NextAttempt | None:
        may_retry = (rejected or result.retryable) and self._has_retries(call)
        may_fail_over = result.fails_over and bool(self._fallbacks)
        if not (may_retry or may_fail_over) or (result.was_sent and not self.may_follow(call)):
            return None
        if monotonic() > self._deadline:
            self._refuse(call, NotRetried.TOO_LATE)
            return None
        is_down = may_fail_over and call.upstream.breaker.is_open
        if is_down and (found := await self._fail_over(call)):
            return found
        if may_retry and (found := self.retry(call, result)):
            return found
        return await self._fail_over(call) if may_fail_over else None

    def obstacle(self, call: Call, result: AttemptResult) -> NotRetried | None:
        """What rules a retry out, whatever the time and the budget."""
        if not result.retryable:
            return NotRetried.PERMANENT
        if not self._has_retries(call):
            return NotRetried.RETRIES_USED if self._retries else NotRetried.NO_RETRIES
        if call.needs_socket:
            return NotRetried.NEEDS_SOCKET
        return NotRetried.HAS_EFFECTS if result.was_sent and not self.may_follow(call) else None

    def obstacle_to_join(
        self, call: Call, result: AttemptResult, position: int | None
    ) -> NotRetried | None:
        """`position` is how far a reply has got that the provider keeps.

        Reconnecting repeats nothing, so each break after some progress has retries of its own.
        """
        if self._has_refunded:
            return NotRetried.DIVERGED
        if position is None:
            return self.obstacle(call, result)
        if position not in self._positions and len(self._positions) < MAX_RECONNECTED_BREAKS:
            self._positions.add(position)
            self._retries = 0
            self._deadline = monotonic() + call.upstream.settings.retry_deadline
        obstacle = self.obstacle(call, result)
        is_alive = not result.accepted or is_break(result)
        return None if obstacle is NotRetried.HAS_EFFECTS and is_alive else obstacle

    def refund(self) -> None:
        """A join was refused. An agent can still withdraw its draft, and ask anew."""
        self._retries, self._has_refunded = self._retries - 1, True

    def _refuse(self, call: Call, why: NotRetried) -> None:
        self.refusal = why
        self._metrics.note_decision(call.upstream.name, why)

    def _has_retries(self, call: Call) -> bool:
        own = self._own_retries
        return self._retries < (
            call.upstream.settings.retries_in(self._mode) if own is None else own
        )

    def retry(self, call: Call, result: AttemptResult) -> NextAttempt | None:
        upstream, settings = call.upstream, call.upstream.settings
        wait = retry_wait(
            self._retries + 1, result.wait, settings.retry_backoff, settings.max_retry_wait
        )
        # A client that timed out in our wait would never see the failure, or its Retry-After.
        if wait is None or wait >= call.declared_timeout or monotonic() + wait > self._deadline:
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
        if self._call.method != "POST":
            return None
        if self._replay_limits.needs_state or await self._referred_to():
            return None
        while self._fallbacks:
            call = await self._call_for(self._fallbacks.pop(0))
            # Another model at the same upstream is a way out of that upstream's failures.
            if call and (call.upstream is self._call.upstream or call.upstream.breaker.admits()):
                return call
        return None

    async def _call_for(self, target: Target) -> Call | None:
        try:
            call = await self._redirect(self._upstreams[target.upstream], target.model)
        except HttpError:
            self._metrics.note_decision(target.upstream, "key_not_lent")
            return None
        if call:
            call.as_fallback = str(target)
        return call

    async def _holder(self, asks_database: bool) -> Call | None:
        """The call for the fallback whose earlier answer it builds on, if there is one."""
        holders, name = self._holders, self._call.upstream.name
        if holders is None or not (asks_database or holders.remembers_any):
            return None
        references = await self._referred_to()
        holder = holders.remembered(name, references)
        if holder is None and asks_database:
            holder = await holders.stored(name, references)
        target = next((each for each in self._fallbacks if str(each) == holder), None)
        if call := await self._call_for(target) if target else None:
            self._fallbacks, call.holds_state = [], True
            self._metrics.note_decision(name, "follow")
        return call

    async def _referred_to(self) -> set[bytes]:
        if self._references is None:
            body = self._call.plain_body if self._holders and self._fallbacks else b""
            self._references = await run_work("relay", is_long(body), references_in, body)
        return self._references

    @cached_property
    def _replay_limits(self) -> ReplayLimits:
        call = self._call
        if call.dialect is None or call.method != "POST":
            return ReplayLimits()
        request = call.read_outline()
        return _UNKNOWN_LIMITS if request is None else call.dialect.replay_limits(request)
