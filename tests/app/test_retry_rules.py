"""Waits, the budget and the breaker, with no sockets and no real clock."""

import pytest

from lastword.upstream.upstream import Breaker, RetryBudget
from lastword_auditor.attempts import waits
from lastword_auditor.dialects.provider_errors import ProviderError

NOW = 784111777  # Sun, 06 Nov 1994 08:49:37 GMT


def asked_wait(headers, in_body=None):
    pairs = [(name.encode(), value.encode("latin-1")) for name, value in headers.items()]
    return waits.asked_wait(pairs, ProviderError(retry_after=in_body), NOW)


@pytest.mark.parametrize(
    ("text", "seconds"),
    [
        ("7", 7),
        ("0", 0),
        ("1.5", 1.5),
        ("Sun, 06 Nov 1994 08:50:07 GMT", 30),
        ("Sunday, 06-Nov-94 08:50:07 GMT", 30),
        ("Sun Nov  6 08:50:07 1994", 30),
        ("Sun, 06 Nov 1994 08:00:00 GMT", 0),
        *((junk, 0) for junk in ("", "soon", "-1", "nan", "inf", "\xff", ",", "1, 2")),
        ("Sun, 06 Nov 99999999999 08:50:07 GMT", 0),
    ],
)
def test_retry_after_in_each_of_its_forms(text, seconds):
    assert asked_wait({"retry-after": text}) == seconds


def test_the_most_exact_wait_that_can_be_read_wins():
    assert asked_wait({"retry-after-ms": "250", "retry-after": "1"}, in_body=9) == 0.25
    assert asked_wait({"retry-after-ms": "x", "retry-after": "1"}, in_body=9) == 1
    assert asked_wait({"retry-after": "x"}, in_body=9) == 9


@pytest.mark.parametrize(
    ("backoff", "retry", "longest"), [(0.25, 1, 0.25), (0.25, 3, 1), (0.25, 20, 8), (30, 2, 30)]
)
def test_the_backoff_doubles_to_a_cap_with_jitter(backoff, retry, longest):
    drawn = [waits.retry_wait(retry, 0, backoff) for _ in range(500)]
    assert longest * 0.5 <= min(drawn) < longest * 0.6
    assert longest * 0.9 < max(drawn) <= longest


@pytest.mark.parametrize("at_once", [1, 500])
def test_a_long_outage_sees_at_most_a_fifth_more_attempts_however_many_fail_together(at_once):
    budget, retries = RetryBudget(0.2), 0
    for _ in range(100_000 // at_once):
        allowed = 0
        for _ in range(at_once):
            budget.earn()
            allowed += budget.allows_retry
        for _ in range(allowed):
            budget.charge()
        retries += allowed
    assert 15_000 < retries <= 20_000 + 20 + at_once


def test_a_quiet_spell_saves_only_twenty_retries():
    budget = RetryBudget(0.2)
    for _ in range(1000):
        budget.earn()
    for _ in range(20):
        assert budget.allows_retry
        budget.charge()
    assert not budget.allows_retry


def test_the_breaker_lets_one_probe_through_at_a_time(monkeypatch):
    now = 0
    monkeypatch.setattr("lastword.upstream.upstream.monotonic", lambda: now)
    breaker = Breaker(skip_after=2, skip_for=30)

    def admitted():
        return sum(breaker.admits() for _ in range(3))

    for failed in (True, False, True):
        breaker.note(failed)
    assert admitted() == 3
    breaker.note(True)
    now = 29
    assert admitted() == 0
    now = 30
    assert admitted() == 1
    now = 60  # that probe's client left, so it told nothing
    assert admitted() == 1
    now = 70
    breaker.note(True)
    now = 99
    assert admitted() == 0
    breaker.note(False)
    assert admitted() == 3
