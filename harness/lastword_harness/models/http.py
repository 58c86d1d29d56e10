"""A model over httpx, with every reply audited."""

import asyncio
import math
import os
import re
import time
from collections.abc import Collection, Mapping
from contextlib import nullcontext
from dataclasses import replace
from weakref import WeakKeyDictionary

import httpx

from lastword_auditor.wire import (
    DIALECTS,
    PROVIDERS,
    Audit,
    AuditorError,
    Deadlines,
    Ending,
    Options,
    Provider,
    RequestInfo,
    Timeouts,
    Tokens,
    billed_tokens,
    conclude,
    prompt_tokens,
)
from lastword_harness.errors import HarnessError
from lastword_harness.models import windows
from lastword_harness.models.answers import judged
from lastword_harness.models.base import Model, ModelRequest, OnDelta, Reply
from lastword_harness.models.codecs import CODECS
from lastword_harness.models.codecs.attachments import FileRefused
from lastword_harness.models.codecs.base import WireRequest, path_below, query_of
from lastword_harness.models.profile import Profile, credential
from lastword_harness.models.profiles import checked_profile, names_have_vendors, profile_for
from lastword_harness.models.reading import Reading, without_keys
from lastword_harness.support.inflating import BOUNDED, inflated
from lastword_harness.support.long_work import run_work
from lastword_harness.support.redaction import hidden_from_logs, secrets_of

CONNECT_SECONDS = 10
_SECRET_HEADER = re.compile("auth|key|token|secret")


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
        timeout: float | None = None,
        trust_done: bool = False,
        stop_reasons: Mapping[str, str] | None = None,
        client: httpx.AsyncClient | None = None,
        strict: bool = False,
        fail_on: Collection[str] = (),
        tolerate: Collection[str] = (),
        profile: Profile | None = None,
    ) -> None:
        own = checked_profile({} if profile is None else profile)
        if base_url:
            self._url = _checked_url(base_url)
            host = own.get("like_host") or self._url.host
            provider, self.name = (None, name) if dialect else _provider_behind(host, name)
        else:
            provider, self.name = _provider_of(name)
            self._url = _checked_url(provider.base_url)
        self._provider = name.partition("/")[0] if provider else ""
        dialect = dialect or (provider.dialect if provider else "openai-chat")
        if dialect not in CODECS:
            raise HarnessError(f"dialect must be one of {', '.join(CODECS)}, not {dialect!r}")
        if provider and not (base_url or (api_key := api_key or os.getenv(provider.key_variable))):
            raise HarnessError(f"{name} needs a key: set {provider.key_variable}, or pass api_key")
        self._in_url = secrets_of(str(self._url), {})
        self._codec, self._dialect = CODECS[dialect], DIALECTS[dialect]
        self._profile = profile_for(self._url.host, self._url.path, self.name, dialect, own)
        self._headers = httpx.Headers({"content-type": "application/json", **(headers or {})})
        self._headers["accept-encoding"] = ", ".join(BOUNDED)
        if api_key:
            if not re.fullmatch(r"[ -~]+", api_key.strip()):
                raise HarnessError("api_key must be one line of ASCII")
            self._headers.update([credential(self._profile, self._dialect, api_key.strip())])
        self._source = f"{self._url.netloc.decode()}{self._url.path.rstrip('/')}/{self.name}"
        if timeout is not None and not (type(timeout) in (int, float) and 0 < timeout < math.inf):
            raise HarnessError("timeout must be a number of seconds above 0")
        self._timeouts = Timeouts(idle=timeout, progress=timeout, trailing=timeout or math.inf)
        try:
            self._options = Options(
                trust_done=trust_done,
                stop_reasons=stop_reasons or {},
                strict=strict,
                fail_on=fail_on,
                tolerate=tolerate,
            )
        except AuditorError as error:
            raise HarnessError(str(error)) from None
        self._given_client = client
        self._clients: WeakKeyDictionary[asyncio.AbstractEventLoop, httpx.AsyncClient]
        self._clients = WeakKeyDictionary()

    async def context_tokens(self, request: ModelRequest) -> int:
        url = str(self._url)
        return await windows.context_tokens(request, self._profile, self.name, url, self._provider)

    async def reply(self, request: ModelRequest, on_delta: OnDelta) -> Reply:
        profile = self._profile
        reply = await self._ask(request, profile, on_delta)
        refused = reply.failure and reply.failure.refused
        if refused != "summaries" or not profile["reasoning_summaries"]:
            return reply
        self._profile = profile | Profile(reasoning_summaries=False)
        await on_delta("retry", "")
        return await self._ask(request, self._profile, on_delta)

    async def _ask(self, request: ModelRequest, profile: Profile, on_delta: OnDelta) -> Reply:
        try:
            wire, body, asked = await run_work(
                "turn", request.is_long, self._write, request, profile
            )
        except FileRefused as refusal:
            return refusal.reply
        base = self._url.raw_path.partition(b"?")[0].decode().rstrip("/")
        query = query_of(self._url.query.decode(), wire, profile)
        target = (
            base + path_below(base, self._codec, wire, profile) + (f"?{query}" if query else "")
        )
        client = self._client()
        sent = client.build_request(
            "POST",
            self._url.copy_with(raw_path=target.encode()),
            headers={**wire.headers, **self._headers},
            content=body,
            timeout=httpx.Timeout(None, connect=CONNECT_SECONDS),
        )
        audit = Audit(self._dialect, self._options, request=asked, stops_at_loop=True)
        reading = Reading(audit, wire, asked.choices, request.max_reply_values)
        response, ending, why = await self._exchange(client, sent, audit, reading, on_delta)
        audit.close()
        for kind, text in reading.take_deltas():
            await on_delta(kind, text)

        status = response.status_code if response else None
        head = [(name.lower(), value) for name, value in response.headers.raw] if response else []
        report = audit.finish(ending.cause, status)
        result = conclude(audit, report, ending, status, head, on_server_key=True, now=time.time())
        has_effects = result.was_sent and self._dialect.replay_limits(wire.body).has_effects
        billed, _ = billed_tokens(audit, result, prompt_tokens(body))
        reply = replace(reading.reply(result, why), usage=billed or Tokens())
        reply = judged(reply, result, request, self._options.tolerate, has_effects)
        if (failure := reply.failure) is None:
            return replace(reply, files_left_out=wire.files_left_out)
        retryable = failure.retryable and not has_effects
        message = without_keys(failure.message, self._keys())
        return replace(reply, failure=replace(failure, message=message, retryable=retryable))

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
    ) -> tuple[httpx.Response | None, Ending, str]:
        """A ping does not renew the deadline, and time spent in `on_delta` does not use it up."""
        response, clock = None, asyncio.get_running_loop().time
        deadlines = Deadlines(self._timeouts, True, audit, clock())

        def listen() -> None:
            deadlines.listening_since = clock()
            timer.reschedule(deadlines.next()[1])

        try:
            async with asyncio.timeout(None) as timer:
                listen()
                with hidden_from_logs(self._in_url) if self._in_url else nullcontext():
                    response = await client.send(sent, stream=True, follow_redirects=False)
                deadlines.head_came(clock())
                listen()
                if (body := inflated(response)) is None:
                    return response, Ending.UNKNOWN_ENCODING, Ending.UNKNOWN_ENCODING
                async for chunk in body:
                    events = audit.feed(chunk)
                    deadlines.chunk_came(chunk, events, clock())
                    timer.reschedule(None)
                    for kind, text in reading.take_deltas():
                        await on_delta(kind, text)
                    if reading.is_too_large:
                        return response, Ending.REPLY_TOO_LARGE, ""
                    if audit.has_stopped:
                        return response, Ending.REPETITION, ""
                    listen()
        except TimeoutError:
            if not timer.expired():
                raise
            ending, given = deadlines.next()[0], self._timeouts.idle
            return response, ending, f"no event for {given:g} s" if given else ending
        except httpx.RequestError as error:
            # Only this one is sure not to quote the request.
            details = f" ({error})" if isinstance(error, httpx.ConnectError) else ""
            return response, _ending_of(error), f"{type(error).__name__}{details}"
        finally:
            if response is not None:
                await asyncio.shield(response.aclose())  # a second cancel must not leak it
        return response, Ending.END_OF_BODY, ""

    def _keys(self) -> list[str]:
        own = self._profile["key_header"].lower()
        secret = (
            value
            for name, value in self._headers.items()
            if name == own or _SECRET_HEADER.search(name)
        )
        return [*self._in_url, *(value.rpartition(" ")[2] for value in secret)]

    def _write(
        self, request: ModelRequest, profile: Profile
    ) -> tuple[WireRequest, bytes, RequestInfo]:
        wire = self._codec.encode(request, self.name, self._source, True, profile)
        body = wire.content()
        return wire, body, wire.as_audited(body)[1]

    def _client(self) -> httpx.AsyncClient:
        if self._given_client is not None:
            return self._given_client
        loop = asyncio.get_running_loop()
        if loop not in self._clients:
            self._clients[loop] = httpx.AsyncClient(limits=httpx.Limits(max_connections=None))
        return self._clients[loop]


def _ending_of(error: httpx.RequestError) -> Ending:
    if isinstance(error, httpx.ConnectError | httpx.ProxyError):
        return Ending.CONNECT_ERROR
    if isinstance(error, httpx.ConnectTimeout):
        return Ending.CONNECT_TIMEOUT
    timed_out = isinstance(error, httpx.TimeoutException)
    return Ending.IDLE_TIMEOUT if timed_out else Ending.CONNECTION_RESET


def _provider_of(name: str) -> tuple[Provider, str]:
    first, _, rest = name.partition("/")
    if rest and first in PROVIDERS:
        return PROVIDERS[first], rest
    for provider in PROVIDERS.values():
        if re.match(provider.models, name):
            return provider, name
    prefixes = ", ".join(f"{provider}/" for provider in PROVIDERS)
    raise HarnessError(f"{name!r}: begin it with one of {prefixes}, or use HttpModel(base_url=…)")


def _provider_behind(host: str, name: str) -> tuple[Provider | None, str]:
    """`anthropic/claude-…` names a dialect, unless a server may know the model by all of that."""
    first, _, rest = name.partition("/")
    provider = PROVIDERS.get(first)
    is_its_own = provider and re.match(provider.models, rest) and not rest.startswith("gpt-oss")
    return (provider, rest) if is_its_own and not names_have_vendors(host) else (None, name)


def _checked_url(text: str) -> httpx.URL:
    try:
        url = httpx.URL(text)
    except httpx.InvalidURL:
        url = httpx.URL()
    if url.scheme not in ("http", "https") or not url.host:
        raise HarnessError("base_url must be a URL such as http://127.0.0.1:8081")
    return url
