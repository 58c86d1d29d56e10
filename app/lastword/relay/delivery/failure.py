"""A failed attempt in words and a status, for a client that gets none of the upstream's."""

from lastword.net.errors import HttpError
from lastword_auditor.wire import AttemptResult, Ending, FinishCause, Outcome, ResultKind

_WHAT_HAPPENED = {
    Outcome.TRANSPORT_CLOSED: "ended its reply before the last word",
    Outcome.TIMEOUT: "stalled before the last word",
    Outcome.INVALID: "broke its protocol",
    Outcome.CANCELLED: "did not finish its reply",
}
_OWN_REASONS = {
    Ending.SHUTDOWN: (503, "this instance shut down before the reply's last word"),
    Ending.MAX_HOLD_BYTES: (502, "the reply is too large to hold: raise max_hold_bytes"),
    Ending.MAX_HOLD_TOTAL_BYTES: (503, "too many replies are held: raise max_hold_total_bytes"),
    Ending.UNKNOWN_ENCODING: (502, "the reply is in a content-encoding that can't be inflated"),
    Ending.SIGNING_FAILED: (503, "this instance could not sign the request, and did not send it"),
    Ending.OUT_OF_RESOURCES: (503, "this instance sent nothing, as its machine is at a limit"),
    Ending.PROXY_REFUSED: (503, "this instance's forward proxy refused it, so nothing was sent"),
}
_UNAUDITED = (
    "upstream {} refuses streams that are not audited (refuse_unaudited), and this one is in no "
    "dialect that Lastword knows: if it is, name its path in the upstream's setting paths"
)


def unaudited_stream(upstream: str) -> HttpError:
    return HttpError(403, Ending.UNAUDITED_STREAM.value, _UNAUDITED.format(upstream))


def failure_of(
    result: AttemptResult, upstream: str, providers_words: str | None = None
) -> HttpError:
    report, ending = result.report, result.ending
    if result.kind is ResultKind.STOPPED:
        status, words = _OWN_REASONS[ending]
        return HttpError(
            status, ending.value, ": ".join(filter(None, (Outcome.ERROR, words, result.details)))
        )
    timed_out = ending.cause is FinishCause.TIMEOUT
    outcome = report.outcome if report else Outcome.TIMEOUT if timed_out else Outcome.ERROR
    if result.status is None:
        status = {FinishCause.TIMEOUT: 504, FinishCause.CANCELLED: 408}.get(ending.cause, 502)
        cause = ": ".join(filter(None, (ending.error_type, result.details)))
        message = f"{outcome}: no reply from upstream {upstream}: {cause}"
        return HttpError(status, ending.error_type or outcome, message)

    cause = _cause_of(result)
    happened = _WHAT_HAPPENED.get(outcome, "failed")
    message = ": ".join(
        filter(None, (outcome, f"upstream {upstream} {happened}", cause, providers_words))
    )
    error = result.error
    status = 429 if error.quota_spent else 400 if error.bad_request else 504 if timed_out else 502
    return HttpError(status, outcome, message)


def _cause_of(result: AttemptResult) -> str:
    """A diagnostic's details hold no content, and name the setting that would excuse it."""
    report = result.report
    errors = [d for d in report.diagnostics if d.severity == "error"] if report else []
    if result.outcome is Outcome.TRANSPORT_CLOSED:
        errors = [found for found in errors if "trust_done" in found.details]
    elif result.outcome not in (Outcome.INVALID, Outcome.INCOMPLETE):
        errors = []
    return f"{errors[0].code}: {errors[0].details}" if errors else result.error_type or ""
