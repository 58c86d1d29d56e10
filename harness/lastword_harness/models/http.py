"""A model over httpx, with every reply audited."""

import asyncio
import math
import os
import re
import time
from collections.abc import Mapping
from dataclasses import dataclass, replace
from weakref import WeakKeyDictionary

import httpx

from lastword_auditor import AuditorError, FinishCause
from lastword_auditor.audit import Audit
from lastword_auditor.dialects import DIALECTS
from lastword_auditor.dialects.base import PING
from lastword_auditor.dialects.retry_after import asked_wait
from lastword_auditor.options import Options
from lastword_harness.errors import HarnessError
from lastword_harness.models.base import Model, ModelRequest, OnDelta, Reply
from lastword_harness.models.base_url import path_below
from lastword_harness.models.codecs import CODECS
from lastword_harness.models.reading import Reading

CONNECT_SECONDS = 10
CLOSING_SECONDS = 5  # for the end of the body, once nothing more is owed
MAX_RETRY_WAIT_SECONDS = 60
SHORTEST_KEY = 8  # a shorter one is a placeholder, and could be any word of a message
_SECRET_HEADER = re.compile("auth|key|token|secret")


@dataclass(frozen=True, slots=True)
class Provider:
    base_url: str
    dialect: str
    key_variable: str
    models: str  # a pattern for the names that need no provider in front


PROVIDERS = {
    "openai": Provider(
        "https://api.openai.com", "openai-responses", "OPENAI_API_KEY", r"gpt-|chatgpt-|o\d"
    ),
    "anthropic": Provider(
        "https://api.anthropic.com", "anthropic-messages", "ANTHROPIC_API_KEY", "claude-"
    ),
    "gemini": Provider(
        "https://generativelanguage.googleapis.com", "gemini", "GEMINI_API_KEY", "gemini-"
    ),
}


class HttpModel(Model):
    """`HttpModel("anthropic/MODEL")`, or `HttpModel("MODEL", base_url=…)` for any other server.

    A provider's key is read from its usual variable only where there is no `base_url`: a guess
    could send the key to a stranger.
    """

    def __init__(
        self,
        name: str,
        *,
        base_url: str | None = None,
        dialect: str | None = None,
        api_key: str | None = None,
        headers: Mapping[str, str] | None = None,
        timeout: float = 600,
        trust_done: bool = False,
        stop_reasons: Mapping[str, str] | None = None,
        client: httpx.AsyncClient | None = None,
    ) -> None:
        provider, self.name = (None, name) if base_url else _provider_of(name)
        dialect = dialect or (provider.dialect if provider else "openai-chat")
        if dialect not in CODECS:
            raise HarnessError(f"dialect must be one of {', '.join(CODECS)}, not {dialect!r}")
        if provider and not (api_key := api_key or os.environ.get(provider.key_variable)):
            raise HarnessError(f"{name} needs a key: set {provider.key_variable}, or pass api_key")
        self._url = _checked_url(provider.base_url if provider else base_url or "")
        self._codec, self._dialect = CODECS[dialect], DIALECTS[dialect]
        self._headers = httpx.Headers({"content-type": "application/json", **(headers or {})})
        if api_key:
            if not re.fullmatch(r"[ -~]+", api_key.strip()):
                raise HarnessError("api_key must be one line of ASCII")
            key = self._dialect.key_prefix.decode() + api_key.strip()
            self._headers[self._dialect.key_header.decode()] = key
        self._source = f"{self._url.netloc.decode()}{self._url.path.rstrip('/')}/{self.name}"
        if not (type(timeout) in (int, float) and 0 < timeout < math.inf):
            raise HarnessError("timeout must be a number of seconds above 0")
        self._timeout = timeout
        try:
            self._options = Options(trust_done=trust_done, stop_reasons=stop_reasons or {})
        except AuditorError as error:
            raise HarnessError(str(error)) from None
        self._given_client = client
        self._clients: WeakKeyDictionary[asyncio.AbstractEventLoop, httpx.AsyncClient]
        self._clients = WeakKeyDictionary()

    async def reply(self, request: ModelRequest, on_delta: OnDelta) -> Reply:
        wire = self._codec.encode(request, self.name, self._source)
        base = self._url.raw_path.partition(b"?")[0].decode().rstrip("/")
        query = "&".join(filter(None, (self._url.query.decode(), wire.query)))
        target = base + path_below(base, self._codec, wire) + (f"?{query}" if query else "")
        client = self._client()
        sent = client.build_request(
            "POST",
            self._url.copy_with(raw_path=target.encode()),
            headers={**wire.headers, **self._headers},
            content=wire.content(),
            timeout=httpx.Timeout(None, connect=CONNECT_SECONDS),
        )
        audit = Audit(self._dialect, self._options)
        reading = Reading(self._codec, self._source, wire.prefix)
        response, cause, why = await self._exchange(client, sent, audit, reading, on_delta)
        for kind, text in reading.take(audit.close()):
            await on_delta(kind, text)

        report = audit.finish(cause, response.status_code if response else None)
        error = audit.tracker.error
        wait = asked_wait(response.headers.raw, error, time.time()) if response else 0
        can_pass = response is None or error.can_pass(response.status_code)
        was_sent = response is not None or not why.startswith("Connect")
        if wait > MAX_RETRY_WAIT_SECONDS or (
            was_sent and self._dialect.ties(wire.body).has_effects
        ):
            can_pass = False
        return self._without_keys(reading.reply(report, can_pass, wait, why))

    async def aclose(self) -> None:
        if client := self._clients.pop(asyncio.get_running_loop(), None):
            await client.aclose()

    async def _exchange(
        self,
        client: httpx.AsyncClient,
        sent: httpx.Request,
        audit: Audit,
        reading: Reading,
        on_delta: OnDelta,
    ) -> tuple[httpx.Response | None, FinishCause, str]:
        """A ping does not renew the deadline, and time spent in `on_delta` does not use it up."""
        response, clock = None, asyncio.get_running_loop().time
        try:
            async with asyncio.timeout(self._timeout) as deadline:
                response = await client.send(sent, stream=True, follow_redirects=False)
                async for chunk in response.aiter_bytes():
                    events = audit.feed(chunk)
                    if any(kind is not PING for kind, _, _ in events):
                        deadline.reschedule(None)
                        for kind, text in reading.take(events):
                            await on_delta(kind, text)
                        owed = not (audit.is_over or audit.saw_done)
                        patience = self._timeout if owed else min(self._timeout, CLOSING_SECONDS)
                        deadline.reschedule(clock() + patience)
                    if reading.is_too_large:
                        break
        except TimeoutError:
            if not deadline.expired():
                raise
            return response, FinishCause.TIMEOUT, f"no event for {self._timeout:g} s"
        except httpx.RequestError as error:
            timed_out = isinstance(error, httpx.TimeoutException)
            cause = FinishCause.TIMEOUT if timed_out else FinishCause.TRANSPORT_ERROR
            # Only this one is sure not to quote the request.
            details = f" ({error})" if isinstance(error, httpx.ConnectError) else ""
            return response, cause, f"{type(error).__name__}{details}"
        finally:
            if response is not None:
                await asyncio.shield(response.aclose())  # a second cancel must not leak it
        return response, FinishCause.ITERATOR_END, ""

    def _without_keys(self, reply: Reply) -> Reply:
        """A server can quote the key that it refuses."""
        if reply.failure is None:
            return reply
        message = reply.failure.message
        for name, value in self._headers.items():
            key = value.rpartition(" ")[2]
            if _SECRET_HEADER.search(name) and len(key) >= SHORTEST_KEY:
                message = message.replace(key, "[key]")
        return replace(reply, failure=replace(reply.failure, message=message))

    def _client(self) -> httpx.AsyncClient:
        if self._given_client is not None:
            return self._given_client
        loop = asyncio.get_running_loop()
        if loop not in self._clients:
            self._clients[loop] = httpx.AsyncClient(limits=httpx.Limits(max_connections=None))
        return self._clients[loop]


def _provider_of(name: str) -> tuple[Provider, str]:
    first, _, rest = name.partition("/")
    if rest and first in PROVIDERS:
        return PROVIDERS[first], rest
    for provider in PROVIDERS.values():
        if re.match(provider.models, name):
            return provider, name
    prefixes = ", ".join(f"{provider}/" for provider in PROVIDERS)
    raise HarnessError(f"{name!r}: begin it with one of {prefixes}, or use HttpModel(base_url=…)")


def _checked_url(text: str) -> httpx.URL:
    try:
        url = httpx.URL(text)
    except httpx.InvalidURL:
        url = httpx.URL()
    if url.scheme not in ("http", "https") or not url.host:
        raise HarnessError("base_url must be a URL such as http://127.0.0.1:8081")
    return url
