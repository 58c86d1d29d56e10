"""What a provider's error says about trying again. Gateways mix the dialects' words here too."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from lastword_auditor.values import dig, name_of, parse

# Money or an allowance is used up. Providers send these as 429, like a rate limit that passes.
_QUOTA = re.compile(
    r"insufficient_quota|insufficient_credit|billing|spend_limit|usage_limit|usage_not_included"
    r"|credit_balance|perday|ServiceQuotaExceeded",
    re.IGNORECASE,
)
_BAD_REQUEST = re.compile(
    r"invalid|unsupported|image|authenticat|permission|not_found|too_large|context_(length|size)"
    r"|policy|content_filter|precondition|mismatch|bad_?request|missing_thought_signature"
    r"|validationException",
    re.IGNORECASE,
)
_RATE_LIMIT = re.compile(r"rate_limit|resource_exhausted|throttling", re.IGNORECASE)
# The key is dead, or may not use this model or region.
_KEY_REFUSED = re.compile(
    r"authenticat|unauthori[sz]ed|permission|forbidden|access_?denied|api_?key|deactivated"
    r"|model_not_found|unsupported_country",
    re.IGNORECASE,
)


def _saying(*phrases: str) -> re.Pattern[str]:
    """Only ahead of any quotation mark, since what follows one may be the client's own text."""
    return re.compile(rf"""[^'"`]{{0,120}}?(?:{"|".join(phrases)})""", re.IGNORECASE)


def _beginning(*phrases: str) -> re.Pattern[str]:
    """Providers also echo a request's unknown field, unquoted: at the end, or before a colon."""
    return re.compile(rf"(?:{'|'.join(phrases)})(?!.*: Extra inputs)", re.IGNORECASE | re.DOTALL)


# Some providers say these with a 400 and the type of any bad request, so only the words tell.
_QUOTA_WORDS = _beginning(
    r"(your )?credit balance is too low",  # Anthropic
    r"you have reached your specified (workspace )?API usage limit",  # Anthropic
    r"Gemini API free tier is not available",
    r"insufficient (balance|credits?)",  # DeepSeek, OpenRouter
)
_KEY_WORDS = _beginning(
    r"API key (is )?(not valid|not found|expired|invalid)",  # Gemini
    r"(incorrect|invalid) API key",  # xAI
    r"(this |your )?organization has been (disabled|restricted)",  # Anthropic, Groq
    r"user location is not supported",  # Gemini
)
# OpenAI's 429 for one request that is larger than a whole minute's allowance.
_OVERSIZE_WORDS = _beginning(r"request too large for .{0,300}tokens per min")
# A 403 or 404 that no other key would mend: the request names a missing thing, or was moderated.
_REQUEST_WORDS = _saying(
    r"(file|item|response|conversation|container|vector store|cachedcontent) (with id|not found)",
    r"(no such|access the) file|files? \[",
    r"(invalid|unknown)( request)? url",
    r"not a chat model|only supported in|no endpoints found that support",
    r"flagged|moderation|content policy",
)
_MODELS_SLIP = "tool_use_failed"  # Groq's 400 for a call that the model wrote badly
_KEY_STATUSES = (401, 402, 403, 404)
# The provider's own passing failure: it timed out, Bedrock's model failed, Groq's flex tier is
# full, or Google gave up under load.
_PASSING_4XX = (408, 424, 498, 499)
# OpenAI and Groq say 424 of an MCP server that the request names.
_CONNECTOR = re.compile(r"connector|mcp", re.IGNORECASE)
_MAX_DETAILS = 20
_MAX_MESSAGE = 1000
_MAX_CAUSE = 64 << 10
# MiniMax's numbers, in words that `read_error` knows.
_BASE_RESP_CODES = {
    1002: "rate_limit",
    1004: "authentication_error",
    1008: "insufficient_quota",
    1026: "content_filter",
    1039: "rate_limit",
    2013: "invalid_request",
    2049: "invalid_api_key",
    2056: "usage_limit",
}


@dataclass(frozen=True, slots=True)
class ProviderError:
    type: str | None = None
    bad_request: bool = False  # the same request, or the same key, would fail again
    quota_spent: bool = False
    rate_limited: bool = False
    key_refused: bool = False
    blames_request: bool = False  # its words say that the request is at fault, not the key
    is_models_slip: bool = False  # another try may well be right, whatever the status says
    names_connector: bool = False
    is_oversize: bool = False  # over a rate limit on its own, so no wait would do
    retry_after: float | None = None  # seconds, where the body says it instead of a header

    def is_about_key(self, status: int) -> bool:
        """Whether the key is dead, spent or not allowed."""
        if self.quota_spent or status in (401, 402):
            return True
        return (self.key_refused or status in _KEY_STATUSES) and not self.blames_request

    def is_passing(self, status: int) -> bool:
        return status in _PASSING_4XX and not (status == 424 and self.names_connector)

    def is_retryable(self, status: int) -> bool:
        """Inside a 200, only the error's own words tell an overload from a bad request."""
        if self.quota_spent or self.is_oversize:
            return False
        if self.is_models_slip:
            return True
        if status < 300:
            return not (self.bad_request or self.key_refused)
        if status >= 500:
            return status not in (501, 505)
        return status == 429 or self.is_passing(status)


NO_ERROR = ProviderError()


def read_error(error: Any) -> ProviderError:
    # Most specific first: OpenAI's `code` says more than its `type`.
    given = [name_of(dig(error, field)) for field in ("code", "status", "type")]
    names = [name for name in given if name and name != "error" and not name.isdigit()]
    codes = (dig(error, field) for field in ("code", "status_code", "status"))
    numbers = (str(code) for code in codes if isinstance(code, int | str))
    status = next((int(text) for text in numbers if re.fullmatch(r"[1-5][0-9][0-9]", text)), None)
    every_name, words = " ".join((*names, *_detail_names(error))), _words_of(error) or ""
    names_connector = bool(_CONNECTOR.search(f"{every_name} {words}"))
    if status is not None:
        is_passing = ProviderError(names_connector=names_connector).is_passing(status)
        bad_request = 400 <= status < 500 and status != 429 and not is_passing
    else:
        bad_request = any(map(_BAD_REQUEST.search, names)) and "rate_limit" not in str(names)
    names_key = status in _KEY_STATUSES or bool(_KEY_REFUSED.search(every_name))
    return ProviderError(
        type=next(iter(names), None if status is None else f"http_{status}"),
        bad_request=bad_request and _MODELS_SLIP not in names,
        is_models_slip=_MODELS_SLIP in names,
        quota_spent=status == 402 or bool(_QUOTA.search(every_name) or _QUOTA_WORDS.match(words)),
        rate_limited=status == 429 or any(map(_RATE_LIMIT.search, names)),
        key_refused=names_key or bool(_KEY_WORDS.match(words)),
        blames_request=status != 401 and bool(_REQUEST_WORDS.match(words)),
        names_connector=names_connector,
        is_oversize=bool(_OVERSIZE_WORDS.match(words)),
        retry_after=_retry_delay(error),
    )


def named_by_head(error: ProviderError, headers: Sequence[tuple[bytes, bytes]]) -> ProviderError:
    """AWS's body has only words. A header has the type, perhaps as `namespace#Type:URL`."""
    said = next((value for name, value in headers if name == b"x-amzn-errortype"), b"")
    if error.type or not said:
        return error
    named = read_error({"type": said.partition(b":")[0].rpartition(b"#")[2].decode("latin-1")})
    if not named.type:
        return error
    return replace(
        error,
        type=named.type,
        quota_spent=error.quota_spent or named.quota_spent,
        key_refused=error.key_refused or named.key_refused,
    )


def flat_error(data: bytes) -> ProviderError | None:
    """A body such as Cerebras's, with no `error` around it. Only its status shows it to be one."""
    body = parse(data) if len(data) <= _MAX_CAUSE else None
    return read_error(body) if isinstance(dig(body, "message"), str) else None


def vendor_error(body: Any) -> dict[str, Any] | None:
    """A failure that a 200 reports in fields of the vendor's own, in the shape of any other."""
    if code := _failure_code(dig(body, "base_resp", "status_code")):  # MiniMax
        message = dig(body, "base_resp", "status_msg")
        return {"code": _BASE_RESP_CODES.get(code, f"base_resp_{code}"), "message": message}
    message = dig(body, "error_msg") or dig(body, "msg") or dig(body, "message")
    code = _failure_code(dig(body, "error_code"))  # Baidu
    if not (dig(body, "choices") or dig(body, "usage")):
        code = code or _failure_code(dig(body, "code"))  # Z.ai, iFlytek
    if code and isinstance(message, str):
        return {"code": f"code_{code}", "status_code": code, "message": message}
    return None


def _failure_code(value: Any) -> int | None:
    if isinstance(value, str) and re.fullmatch(r"[0-9]{1,9}", value):
        value = int(value)
    return value if type(value) is int and value not in (0, 200) and abs(value) < 10**9 else None


def error_message(data: bytes) -> str | None:
    """The provider's own words in an error event. They can quote the prompt: never log them."""
    payload = parse(data)
    error = dig(payload, "error") or dig(payload, "response", "error")
    error = error or dig(payload, "delta", "error")  # Cohere's
    error = error or vendor_error(payload) or payload
    said = filter(None, (_words_of(error) or _problems_in(error), _cause_of(error)))
    return ": ".join(said) or None


def _words_of(error: Any) -> str | None:
    message = error if isinstance(error, str) else dig(error, "message")
    return (
        message[:_MAX_MESSAGE].encode(errors="replace").decode()
        if isinstance(message, str)
        else None
    )


def _cause_of(error: Any) -> str | None:
    """OpenRouter passes on its provider's body, most often as JSON in a string."""
    raw = dig(error, "metadata", "raw")
    is_brief = isinstance(raw, str) and len(raw) <= _MAX_CAUSE
    body = parse(raw.encode(errors="replace")) if is_brief else raw
    return _words_of(dig(body, "error") or body) or _words_of(raw)


def _problems_in(error: Any) -> str | None:
    """A validator's list, as Mistral sends it. Each item also echoes its input, which we leave."""
    detail = dig(error, "message", "detail") or dig(error, "detail")
    problems = []
    for problem in _some(detail):
        steps = (
            str(step)[:100] for step in _some(dig(problem, "loc")) if isinstance(step, str | int)
        )
        problems.append(f"{'.'.join(steps)}: {_words_of(dig(problem, 'msg')) or 'invalid'}")
    return _words_of("; ".join(problems) or detail)


def _retry_delay(error: Any) -> float | None:
    delays = (str(dig(detail, "retryDelay")) for detail in _some(dig(error, "details")))
    return next((float(d[:-1]) for d in delays if re.fullmatch(r"[0-9]{1,9}(\.[0-9]+)?s", d)), None)


def _detail_names(error: Any) -> list[str]:
    """Gemini names the quota or the reason in its details, and Anthropic the spend limit."""
    details = dig(error, "details")
    found = [dig(details, "error_code")]
    for detail in _some(details):
        found.append(dig(detail, "reason"))
        found += [dig(violation, "quotaId") for violation in _some(dig(detail, "violations"))]
    return [name[:200] for name in found if isinstance(name, str)]


def _some(value: Any) -> list[Any]:
    return value[:_MAX_DETAILS] if isinstance(value, list) else []
