"""A tool that is an HTTP endpoint."""

import json
import re
import ssl
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any
from urllib.parse import urlencode

import httpx

from lastword_harness.errors import HarnessError, NoResultError, NotRunError, ToolError
from lastword_harness.support.calling import call
from lastword_harness.support.inflating import BOUNDED, inflated
from lastword_harness.support.redaction import hidden_from_logs, redact, secrets_of
from lastword_harness.tools.base import ApprovalRule, Tool, ToolContext

MAX_REPLY_BYTES = 8 << 20
MAX_ERROR_CHARACTERS = 2000
METHODS = ("GET", "HEAD", "POST", "PUT", "PATCH", "DELETE")
DOUBT = "It may or may not have been carried out."
_NOT_SENT = (httpx.ConnectError, httpx.ConnectTimeout, httpx.ProxyError, httpx.InvalidURL)
# A form's usual answers once it is done, and those of a gateway that got no reply itself.
_INCONCLUSIVE = (302, 303, 502, 504)

Headers = Mapping[str, str]


def http_tool(
    name: str,
    url: str,
    *,
    input_schema: Mapping[str, Any] | None = None,
    method: str = "POST",
    headers: Headers | Callable[[ToolContext], Any] | None = None,
    description: str = "",
    needs_approval: ApprovalRule = False,
    timeout: float | None = None,
    read_only: bool = False,
) -> Tool:
    """The input is the JSON body, or the query of a GET or HEAD. The reply's text is the result."""
    method = method.upper()
    if method not in METHODS:
        raise HarnessError(f"tool {name}: method must be one of {', '.join(METHODS)}")
    check_request(f"tool {name}", url, {} if callable(headers) else headers or {})

    async def execute(given: dict[str, Any], context: ToolContext) -> str:
        try:
            sent = await call(headers, context) if callable(headers) else headers or {}
            check_request(f"tool {name}", url, sent)
        except (HarnessError, ToolError) as error:
            raise NotRunError(str(error)) from None
        secrets = [*secrets_of(url, sent), context.key or ""]
        try:
            status, text = await _exchange(method, httpx.URL(url), sent, given, secrets)
        # An error's own words may quote the request.
        except _NOT_SENT as error:
            raise NotRunError(f"The request failed: {type(error).__name__}.") from None
        except httpx.HTTPError as error:
            raise NoResultError(f"The request failed: {type(error).__name__}. {DOUBT}") from None
        text = await call(redact, text, secrets)
        if 200 <= status < 300:
            return text or f"HTTP {status}"
        details = "Redirects are not followed." if status < 400 else text[:MAX_ERROR_CHARACTERS]
        words = f"The endpoint answered HTTP {status}. {details}".strip()
        if status in _INCONCLUSIVE and method not in ("GET", "HEAD"):
            raise NoResultError(f"{words} {DOUBT}")
        raise ToolError(words)

    return Tool(
        name,
        {"type": "object", "properties": {}} if input_schema is None else input_schema,
        execute,
        description=description,
        needs_approval=needs_approval,
        timeout=timeout,
        read_only=read_only,
    )


def check_request(owner: str, url: str, headers: Headers) -> None:
    """Its errors quote neither the URL nor a header's value."""
    try:
        parsed = httpx.URL(url)
    except (httpx.InvalidURL, TypeError):
        parsed = httpx.URL()
    if parsed.scheme not in ("http", "https") or not parsed.host:
        raise HarnessError(f"{owner}: url must be a whole http:// or https:// address")
    for name, value in headers.items():
        if not re.fullmatch(r"[\w!#$%&'*+.^`|~-]+", name, re.ASCII):
            raise HarnessError(f"{owner}: one of the headers has an invalid name")
        if not (isinstance(value, str) and re.fullmatch(r"(?! )[ -~]*(?<! )", value)):
            raise HarnessError(f"{owner}: header {name} must be one line of ASCII, not padded")


async def _exchange(
    method: str, url: httpx.URL, headers: Headers, given: dict[str, Any], secrets: list[str]
) -> tuple[int, str]:
    in_query = method in ("GET", "HEAD")
    target = _with_query(url, given) if in_query else url
    # A client for each call: no cookie passes between users, and nothing is left to close.
    # The deadline is the tool's. Making the first one imports modules and reads certificates.
    client: httpx.AsyncClient = await call(lambda: httpx.AsyncClient(verify=_tls(), timeout=None))
    with hidden_from_logs(secrets):
        sending = client.stream(
            method, target, headers=_accepting_bounded(headers), json=None if in_query else given
        )
        async with client, sending as response:
            return response.status_code, await _text_of(response)


async def _text_of(response: httpx.Response) -> str:
    answered = f"The endpoint answered HTTP {response.status_code}, but its reply is"
    if (chunks := inflated(response)) is None:
        raise NoResultError(f"{answered} compressed in a way that was not asked for.")
    body = bytearray()
    async for chunk in chunks:
        body += chunk
        if len(body) > MAX_REPLY_BYTES:
            raise NoResultError(f"{answered} over {MAX_REPLY_BYTES >> 20} MiB.")
    return body.decode(response.encoding or "utf-8", errors="replace")


def _accepting_bounded(headers: Headers) -> httpx.Headers:
    sent = httpx.Headers(headers)
    asked = sent.get_list("accept-encoding", split_commas=True)
    kept = [each for each in asked if each.lower().startswith((*BOUNDED, "identity"))]
    sent["accept-encoding"] = ", ".join(kept) or "identity"
    return sent


def _with_query(url: httpx.URL, given: dict[str, Any]) -> httpx.URL:
    """The URL's own query stays byte for byte, as it may be signed."""
    fixed = {_root(name) for name in url.params}
    if clashes := [name for name in given if _root(name) in fixed]:
        raise NotRunError(f"Invalid input: {', '.join(clashes)} can't be set.")
    pairs = [
        (name, item if isinstance(item, str) else json.dumps(item, separators=(",", ":")))
        for name, value in given.items()
        for item in (value if isinstance(value, list) else [value])
        if item is not None
    ]
    query = b"&".join(filter(None, [url.query, urlencode(pairs).encode()]))
    return url.copy_with(query=query or None)


def _root(name: str) -> str:
    """Some servers take `Tenant` and `tenant[]` for `tenant`."""
    return name.partition("[")[0].strip().lower()


@cache
def _tls() -> ssl.SSLContext:
    return httpx.create_ssl_context()
