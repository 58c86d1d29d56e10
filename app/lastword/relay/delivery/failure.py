"""A failed attempt in words and a status, for a client that gets none of the upstream's."""

from lastword.refusal import Refusal
from lastword.relay.attempt import Attempt
from lastword_auditor import FinishCause, Outcome

_WHAT_HAPPENED = {
    Outcome.TRANSPORT_CLOSED: "ended its reply before the last word",
    Outcome.TIMEOUT: "stalled before the last word",
    Outcome.INVALID: "broke its protocol",
    Outcome.CANCELLED: "did not finish its reply",
}
_OWN_REASONS = {
    "shutdown": (503, "this instance shut down before the reply's last word"),
    "max_hold_bytes": (502, "the reply is too large to hold: raise max_hold_bytes"),
    "max_hold_total_bytes": (503, "too many replies are held: raise max_hold_total_bytes"),
    "unknown_encoding": (502, "the reply is in a content-encoding that can't be inflated"),
}


def failure_of(attempt: Attempt, providers_words: str | None = None) -> Refusal:
    record, name = attempt.record, attempt.call.upstream.name
    report = record.report
    if attempt.was_stopped and attempt.failure:
        return _own_failure(attempt.failure)
    timed_out = attempt.cause is FinishCause.TIMEOUT
    outcome = report.outcome if report else Outcome.TIMEOUT if timed_out else Outcome.ERROR
    if attempt.status is None:
        status = {FinishCause.TIMEOUT: 504, FinishCause.CANCELLED: 408}.get(attempt.cause, 502)
        cause = ": ".join(filter(None, (attempt.failure, attempt.failure_details)))
        message = f"{outcome}: no reply from upstream {name}: {cause}"
        return Refusal(status, attempt.failure or outcome, message)

    cause = record.error_type or ""
    if outcome is Outcome.INVALID and report:
        cause = next((d.code for d in report.diagnostics if d.severity == "error"), "")
    happened = _WHAT_HAPPENED.get(outcome, "failed")
    message = ": ".join(
        filter(None, (outcome, f"upstream {name} {happened}", cause, providers_words))
    )
    error = attempt.provider_error
    status = 429 if error.quota_spent else 400 if error.bad_request else 504 if timed_out else 502
    return Refusal(status, outcome, message)


def _own_failure(reason: str) -> Refusal:
    status, words = _OWN_REASONS[reason]
    return Refusal(status, reason, f"{Outcome.ERROR}: {words}")
