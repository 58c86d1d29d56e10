"""How an attempt ended. This is the one place that decides whose fault a failure is.

Retries, failover, the client's error, metrics and the pages all read that decision.
"""

from collections.abc import Sequence
from dataclasses import replace
from enum import Enum, StrEnum

import msgspec

from lastword_auditor.attempts.endings import CAPS, NOT_CALLED, NOTHING_SENT, OWN_ENDINGS, Ending
from lastword_auditor.attempts.waits import asked_wait
from lastword_auditor.audit import Audit
from lastword_auditor.dialects.provider_errors import NO_ERROR, ProviderError, named_by_head
from lastword_auditor.report import ANSWERS, FinishCause, Outcome, Report


class Blame(Enum):
    """Whose a failure is. Users read it as `fault`, the side that failed, and as `must_act`."""

    NOBODY = "none", "nobody"
    CALLER = "client", "caller"
    PROVIDER = "upstream", "provider"
    SERVERS_KEY = "upstream", "operator"  # the provider refused a key that Lastword holds
    LASTWORD = "lastword", "operator"

    def __init__(self, fault: str, must_act: str) -> None:
        self.fault = fault
        self.must_act = must_act


class ResultKind(StrEnum):
    ANSWER = "answer"  # the provider's honest words, a token limit or a refusal included
    UNJUDGED = "unjudged"  # there was nothing to audit, or the auditor fell short
    STOPPED = "stopped"  # by Lastword: a cap, a shutdown, or a request that it can't sign
    DROPPED = "dropped"  # by a rescue, since it was not the answer that the client has begun to get
    CLIENT_LEFT = "client_left"
    PROVIDER_CANCELLED = "provider_cancelled"
    BAD_REQUEST = "bad_request"
    KEY_REFUSED = "key_refused"  # it is dead, spent or not allowed
    RATE_LIMITED = "rate_limited"
    PROVIDER_ERROR = "provider_error"
    NO_REPLY = "no_reply"
    BROKEN = "broken"  # cut, reset, stalled or invalid


_KEYS_FAILURES = frozenset({ResultKind.KEY_REFUSED, ResultKind.RATE_LIMITED})
_FAILURES = _KEYS_FAILURES | {
    ResultKind.BAD_REQUEST,
    ResultKind.PROVIDER_ERROR,
    ResultKind.NO_REPLY,
    ResultKind.BROKEN,
}
_BLAME = {
    ResultKind.ANSWER: Blame.NOBODY,
    ResultKind.UNJUDGED: Blame.LASTWORD,
    ResultKind.STOPPED: Blame.LASTWORD,
    ResultKind.DROPPED: Blame.NOBODY,
    ResultKind.CLIENT_LEFT: Blame.CALLER,
    ResultKind.BAD_REQUEST: Blame.CALLER,
}
_PROXY_WANTS_KEY = 407  # our forward proxy, which is no business of the caller's
_REDIRECTS = (301, 302, 303, 307, 308)


class AttemptResult(msgspec.Struct, frozen=True, kw_only=True):
    kind: ResultKind
    blame: Blame
    retryable: bool = False  # the same request, at the same upstream, may well succeed
    wait: float = 0  # the seconds that the provider asks for before that
    ending: Ending
    status: int | None  # None if no reply came
    report: Report | None  # None if there was nothing to audit
    error: ProviderError = NO_ERROR
    is_empty: bool = False  # the model finished without saying anything
    left_in_silence: bool = False  # the client gave up on a provider that had stalled
    details: str = ""  # of a connection or a signature that could not be made

    @property
    def accepted(self) -> bool:
        return is_accepted(self.status)

    @property
    def was_sent(self) -> bool:
        return self.ending not in NOTHING_SENT

    @property
    def had_last_word(self) -> bool:
        return self.report is not None and self.report.terminal_event is not None

    @property
    def is_answer(self) -> bool:
        """The provider's honest words, or something that there is no ground to doubt."""
        if self.kind is ResultKind.UNJUDGED:
            return self.accepted and (self.had_last_word or self.ending is Ending.END_OF_BODY)
        return self.kind is ResultKind.ANSWER

    @property
    def has_failed(self) -> bool:
        """The upstream gave no answer, and nobody had called the attempt off."""
        return self.kind in _FAILURES

    @property
    def fails_over(self) -> bool:
        """One client's bad request or spent quota must not spend a fallback's key."""
        is_upstreams = self.has_failed and self.blame is not Blame.CALLER
        return is_upstreams or self.ending in NOT_CALLED

    @property
    def is_outage(self) -> bool:
        """Other requests would fail too. A key may be refused for one model, or in an echo."""
        is_doubtful = self.kind is ResultKind.KEY_REFUSED and self.status not in (401, 402, 429)
        return self.has_failed and self.fails_over and not (is_doubtful or self.error.is_oversize)

    @property
    def loses_answer(self) -> bool:
        """If no attempt follows, whoever is on call should hear of it."""
        if self.blame is Blame.LASTWORD:
            return self.ending is not Ending.SHUTDOWN
        return self.blame in (Blame.PROVIDER, Blame.SERVERS_KEY)

    @property
    def outcome(self) -> Outcome | None:
        if self.report is None:
            return None
        return Outcome.ERROR if self.kind is ResultKind.STOPPED else self.report.outcome

    @property
    def error_type(self) -> str | None:
        if self.kind is ResultKind.STOPPED:
            return self.ending.error_type
        if self.report is not None and self.report.error_type:
            return self.report.error_type
        return None if self.had_last_word else self.ending.error_type


def is_accepted(status: int | None) -> bool:
    return status is not None and 200 <= status < 300


def conclude(
    audit: Audit | None,
    report: Report | None,
    ending: Ending,
    status: int | None,
    headers: Sequence[tuple[bytes, bytes]],
    *,
    on_server_key: bool,
    now: float,
    details: str = "",
    in_silence: bool = False,
    is_fallback: bool = False,
) -> AttemptResult:
    """`report` is the audit's. Header names are in lower case, and `now` is the Unix time.

    `in_silence` says that the provider had long sent nothing.
    """
    if audit is None or report is None or _is_no_answer(audit, status, headers, is_fallback):
        kind = ResultKind.STOPPED if ending in OWN_ENDINGS else ResultKind.UNJUDGED
        blame = Blame.LASTWORD if ending in OWN_ENDINGS else _blame_by_http(ending, status)
        return AttemptResult(
            kind=kind, blame=blame, ending=ending, status=status, report=None, details=details
        )
    error = audit.error
    if not is_accepted(status) and (error := named_by_head(error, headers)) is not audit.error:
        report = replace(report, error_type=error.type)
    kind = _kind(audit, report, ending, status, error)
    failed, is_stall = kind in _FAILURES, in_silence and kind is ResultKind.CLIENT_LEFT
    if kind in _KEYS_FAILURES:
        blame = Blame.SERVERS_KEY if on_server_key else Blame.CALLER
    else:
        blame = Blame.PROVIDER if is_stall else _BLAME.get(kind, Blame.PROVIDER)
    return AttemptResult(
        kind=kind,
        blame=blame,
        retryable=(failed and _is_retryable(status, headers, error))
        or ending is Ending.OUT_OF_RESOURCES,
        wait=asked_wait(headers, error, now) if failed else 0,
        ending=ending,
        status=status,
        report=report,
        error=error,
        is_empty=not audit.has_content and report.outcome is Outcome.COMPLETED,
        left_in_silence=is_stall,
        details=details,
    )


def _is_no_answer(
    audit: Audit, status: int | None, headers: Sequence[tuple[bytes, bytes]], is_fallback: bool
) -> bool:
    """Nor a failure. A client follows its own upstream's redirect. An agent follows none."""
    if status in _REDIRECTS:
        may_follow = not (audit.is_for_agent or is_fallback)
        return may_follow and any(name == b"location" for name, _ in headers)
    return (audit.is_receipt or audit.is_foreign) and is_accepted(status)


def _blame_by_http(ending: Ending, status: int | None) -> Blame:
    """For a reply that is not judged, such as embeddings."""
    if ending.cause is FinishCause.CANCELLED:
        return Blame.CALLER
    if ending is not Ending.END_OF_BODY or status is None:
        return Blame.PROVIDER
    if status >= 500 or status == _PROXY_WANTS_KEY or NO_ERROR.is_passing(status):
        return Blame.PROVIDER
    return Blame.CALLER if status >= 400 else Blame.NOBODY


def _kind(
    audit: Audit, report: Report, ending: Ending, status: int | None, error: ProviderError
) -> ResultKind:
    outcome, had_last_word = report.outcome, report.terminal_event is not None
    if ending is Ending.NOT_JOINED:
        return ResultKind.DROPPED
    is_own_ending = ending in CAPS or (ending in OWN_ENDINGS and not had_last_word)
    if is_own_ending and (status is None or is_accepted(status)):
        return ResultKind.STOPPED
    if outcome is Outcome.CANCELLED and not had_last_word:
        return ResultKind.CLIENT_LEFT
    if audit.fell_short and is_accepted(status) and (audit.blind or outcome is Outcome.INVALID):
        return ResultKind.UNJUDGED
    if outcome is Outcome.INCOMPLETE and audit.is_looping:
        return ResultKind.BROKEN
    if outcome in ANSWERS:
        return ResultKind.ANSWER
    if outcome is Outcome.CANCELLED:
        return ResultKind.PROVIDER_CANCELLED
    if status is None:
        return ResultKind.NO_REPLY
    if is_accepted(status) and audit.claim is not Outcome.ERROR:
        return ResultKind.BROKEN
    return _kind_of_error(status, error)


def _kind_of_error(status: int, error: ProviderError) -> ResultKind:
    """Inside a 200, only the error's own words can tell."""
    accepted = is_accepted(status)
    if (
        not (accepted or 400 <= status < 500)
        or status == _PROXY_WANTS_KEY
        or error.is_passing(status)
    ):
        return ResultKind.PROVIDER_ERROR
    if error.is_about_key(status):
        return ResultKind.KEY_REFUSED
    if status == 429 or (accepted and error.rate_limited):
        return ResultKind.RATE_LIMITED
    if accepted and not error.bad_request:
        return ResultKind.PROVIDER_ERROR
    return ResultKind.BAD_REQUEST


def _is_retryable(
    status: int | None, headers: Sequence[tuple[bytes, bytes]], error: ProviderError
) -> bool:
    if (b"x-should-retry", b"false") in headers and not is_accepted(status):
        return False
    return status is None or error.is_retryable(status)
