"""What a provider's error says about trying again. Gateways mix the dialects' words here too."""

import re
from dataclasses import dataclass
from typing import Any

from lastword_auditor.values import dig, name_of, parse

# Money or an allowance is used up. Providers send these as 429, like a rate limit that passes.
_QUOTA = re.compile(
    r"insufficient_quota|insufficient_credit|billing|spend_limit|usage_limit|usage_not_included"
    r"|credit_balance|perday",
    re.IGNORECASE,
)
_BAD_REQUEST = re.compile(
    r"invalid|unsupported|image|authenticat|permission|not_found|too_large|context_(length|size)"
    r"|policy|content_filter|precondition|mismatch|bad_?request|missing_thought_signature",
    re.IGNORECASE,
)
_RATE_LIMIT = re.compile(r"rate_limit|resource_exhausted", re.IGNORECASE)
PASSING_4XX = (408, 429)
_MAX_DETAILS = 20
_MAX_MESSAGE = 1000


@dataclass(frozen=True, slots=True)
class ProviderError:
    type: str | None = None
    bad_request: bool = False  # the same request, or the same key, would fail again
    quota_spent: bool = False
    rate_limited: bool = False
    retry_after: float | None = None  # seconds, where the body says it instead of a header

    def can_pass(self, status: int) -> bool:
        """Inside a 200, only the error's own words tell an overload from a bad request."""
        if self.quota_spent:
            return False
        if status < 300:
            return not self.bad_request
        return status in PASSING_4XX or (status >= 500 and status not in (501, 505))


def read_error(error: Any) -> ProviderError:
    # Most specific first: OpenAI's `code` says more than its `type`.
    given = [name_of(dig(error, field)) for field in ("code", "status", "type")]
    names = [name for name in given if name and name != "error" and not name.isdigit()]
    codes = (dig(error, field) for field in ("code", "status_code", "status"))
    numbers = (str(code) for code in codes if isinstance(code, int | str))
    status = next((int(text) for text in numbers if re.fullmatch(r"[1-5][0-9][0-9]", text)), None)
    if status is not None:
        bad_request = 400 <= status < 500 and status not in (*PASSING_4XX, 499)
    else:
        bad_request = any(map(_BAD_REQUEST.search, names)) and "rate_limit" not in str(names)
    return ProviderError(
        type=next(iter(names), None if status is None else f"http_{status}"),
        bad_request=bad_request,
        quota_spent=status == 402 or any(map(_QUOTA.search, (*names, *_detail_names(error)))),
        rate_limited=status == 429 or any(map(_RATE_LIMIT.search, names)),
        retry_after=_retry_delay(error),
    )


def error_message(data: bytes) -> str | None:
    """The provider's own words in an error event. They can quote the prompt: never log them."""
    payload = parse(data)
    error = dig(payload, "error") or dig(payload, "response", "error") or payload
    message = error if isinstance(error, str) else dig(error, "message")
    return (
        message[:_MAX_MESSAGE].encode(errors="replace").decode()
        if isinstance(message, str)
        else None
    )


def _retry_delay(error: Any) -> float | None:
    delays = (str(dig(detail, "retryDelay")) for detail in _some(dig(error, "details")))
    return next((float(d[:-1]) for d in delays if re.fullmatch(r"[0-9]{1,9}(\.[0-9]+)?s", d)), None)


def _detail_names(error: Any) -> list[str]:
    """Gemini names the quota in its details, and Anthropic the spend limit."""
    details = dig(error, "details")
    found = [dig(details, "error_code")]
    for detail in _some(details):
        found += [dig(violation, "quotaId") for violation in _some(dig(detail, "violations"))]
    return [name[:200] for name in found if isinstance(name, str)]


def _some(value: Any) -> list[Any]:
    return value[:_MAX_DETAILS] if isinstance(value, list) else []
