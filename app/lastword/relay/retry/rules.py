"""Whether a failure can pass, and when."""

import random
import time

from lastword.relay import headers
from lastword.relay.attempt import Attempt
from lastword.telemetry.record import Fault
from lastword_auditor import Outcome
from lastword_auditor.dialects import retry_after

MAX_BACKOFF_SECONDS = 8.0


def is_empty(attempt: Attempt) -> bool:
    report = attempt.record.report
    completed = report is not None and report.outcome is Outcome.COMPLETED
    return completed and attempt.tap is not None and not attempt.tap.audit.has_content


def has_failed(attempt: Attempt) -> bool:
    """At the upstream, that is: not through the client, and not through Lastword."""
    report = attempt.record.report
    if report is None or attempt.is_answer or attempt.was_stopped or attempt.is_beyond_judging:
        return False
    return report.outcome is not Outcome.CANCELLED and attempt.failure != "client_timeout"


def can_pass(attempt: Attempt) -> bool:
    if headers.find(attempt.headers, b"x-should-retry") == b"false" and not attempt.accepted:
        return False
    return attempt.status is None or attempt.provider_error.can_pass(attempt.status)


def blames_upstream(attempt: Attempt) -> bool:
    """Whether a failure speaks for a fallback, and against the upstream's health.

    One client's bad request or spent quota must neither spend a fallback's key, nor have the
    upstream skipped for everyone.
    """
    at_fault = attempt.record.fault is Fault.UPSTREAM and has_failed(attempt)
    return at_fault and not attempt.record.is_clients_own


def wait_before(retry: int, attempt: Attempt) -> float:
    """Seconds before the `retry`th retry. The jitter keeps clients that failed together apart."""
    first = attempt.call.upstream.settings.retry_backoff
    backoff = min(first * 2.0 ** (retry - 1), max(first, MAX_BACKOFF_SECONDS))
    return asked_wait(attempt) + backoff * random.uniform(0.5, 1)


def asked_wait(attempt: Attempt) -> float:
    return retry_after.asked_wait(attempt.headers, attempt.provider_error, time.time())
