"""The attempts that one call may take: its upstream and then each fallback, with their retries."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from time import monotonic

from lastword.refusal import Refusal
from lastword.relay.attempt import Attempt
from lastword.relay.call import Call
from lastword.relay.retry import rules
from lastword.relay.upstream import Upstream
from lastword.telemetry.metrics import Metrics
from lastword.telemetry.record import Fault
from lastword_auditor.dialects.base import Ties

# Gives the call for another upstream and model, or raises a refusal.
Redirect = Callable[[Call, Upstream, str | None], Call]
# The provider may well read a body that we can't, such as one in an encoding that we lack.
_UNKNOWN_TIES = Ties(has_effects=True, needs_state=True)


@dataclass(frozen=True, slots=True)
class Step:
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
        self._own_retries = retries
        self._call = call
        self._upstreams = upstreams
        self._metrics = metrics
        self._redirect = redirect
        self._settings = settings = call.upstream.settings
        self._deadline = monotonic() + settings.retry_deadline
        self._fallbacks = list(settings.fallbacks) if call.dialect else []
        self._retries = 0  # at the upstream whose turn it is

    def first(self) -> Call:
        upstream = self._call.upstream
        skipped = self._fallbacks and not upstream.breaker.admits()
        if skipped and (fallback := self._next_fallback()):
            self._metrics.note_decision(upstream.name, "skip")
            return fallback
        return self._call

    def may_follow(self, call: Call) -> bool:
        """Whether another attempt is possible once this call has been sent."""
        in_hand = call.dialect is not None and (self._has_retries(call) or bool(self._fallbacks))
        return in_hand and not self._ties.has_effects

    def note(self, attempt: Attempt) -> None:
        """Tell the upstream's budget and breaker how an attempt ended."""
        if attempt.record.report is None:
            return
        upstream, failed = attempt.call.upstream, rules.has_failed(attempt)
        if self._retries == 0:
            upstream.budget.earn()
        elif failed or self._is_unwanted(attempt):
            upstream.budget.charge()
        if attempt.record.fault is Fault.NONE or rules.blames_upstream(attempt):
            upstream.breaker.note(failed)

    def after(self, attempt: Attempt) -> Step | None:
        """What follows an attempt of which the client has been given nothing."""
        call, unwanted = attempt.call, self._is_unwanted(attempt)
        if not (unwanted or rules.has_failed(attempt)):
            return None
        if attempt.was_sent and not self.may_follow(call):
            return None
        may_retry = self._has_retries(call) and (unwanted or rules.can_pass(attempt))
        may_fail_over = bool(self._fallbacks) and rules.blames_upstream(attempt)
        if (may_retry or may_fail_over) and monotonic() > self._deadline:
            self._metrics.note_decision(call.upstream.name, "too_late")
            return None
        if may_fail_over and call.upstream.breaker.is_open and (step := self._fail_over(call)):
            return step
        if may_retry and (step := self._retry(attempt)):
            return step
        return self._fail_over(call) if may_fail_over else None

    def _has_retries(self, call: Call) -> bool:
        own = self._own_retries
        return self._retries < (call.upstream.settings.retries if own is None else own)

    def _retry(self, attempt: Attempt) -> Step | None:
        upstream = attempt.call.upstream
        wait = rules.wait_before(self._retries + 1, attempt)
        too_long = rules.asked_wait(attempt) > upstream.settings.max_retry_wait
        if too_long or monotonic() + wait > self._deadline:
            self._metrics.note_decision(upstream.name, "too_late")
            return None
        if not upstream.budget.allows_retry:
            self._metrics.note_decision(upstream.name, "over_budget")
            return None
        self._metrics.note_decision(upstream.name, "retry")
        self._retries += 1
        return Step(attempt.call, wait)

    def _fail_over(self, failed: Call) -> Step | None:
        if (call := self._next_fallback()) is None:
            return None
        self._metrics.note_decision(failed.upstream.name, "failover")
        self._retries = 0
        return Step(call)

    def _next_fallback(self) -> Call | None:
        call = self._call
        if call.dialect is None or call.method != "POST" or self._ties.needs_state:
            return None
        while self._fallbacks:
            target = self._fallbacks.pop(0)
            upstream = self._upstreams[target.upstream]
            if upstream.dialect and not upstream.dialect.serves(call.dialect):
                continue
            try:
                redirected = self._redirect(call, upstream, target.model or call.ask.model)
            except Refusal:
                self._metrics.note_decision(upstream.name, "key_not_lent")
                continue
            # Another model at the same upstream is a way out of that upstream's failures.
            if upstream is call.upstream or upstream.breaker.admits():
                return redirected
        return None

    def _is_unwanted(self, attempt: Attempt) -> bool:
        return self._settings.retry_empty and rules.is_empty(attempt)

    @cached_property
    def _ties(self) -> Ties:
        call = self._call
        if call.dialect is None or call.method != "POST":
            return Ties()
        request = call.read_body()
        return _UNKNOWN_TIES if request is None else call.dialect.ties(request)
