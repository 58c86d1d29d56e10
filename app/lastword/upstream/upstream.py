"""An upstream at run time: where it is, how it is reached, and how its replies are judged."""

import asyncio
import ipaddress
import math
import socket
from collections.abc import Mapping
from time import monotonic
from typing import TYPE_CHECKING

import httpx

from lastword.net.errors import HttpError, LimitError
from lastword.net.headers import Headers
from lastword.net.shortage import shortage_now
from lastword.net.timers import TimeoutQueue
from lastword.net.transport import make_ssl_context, open_transport
from lastword.records.prices import Prices
from lastword.settings import UpstreamSettings
from lastword_auditor.wire import DIALECTS, PROVIDERS, Dialect, Ending, Options, Prefill, Timeouts
from lastword_harness.models.profile import Profile, credential

if TYPE_CHECKING:
    from lastword.upstream.aws.signer import Signer

BUDGET_BURST = 20.0
FRESH_SECONDS = 30
_PUBLIC_HOSTS = frozenset(httpx.URL(known.base_url).host for known in PROVIDERS.values())
_PRIVATE_ENDINGS = (".localhost", ".local", ".internal", ".svc", ".lan", ".corp", ".home.arpa")


class Upstream:
    def __init__(self, name: str, settings: UpstreamSettings, environ: Mapping[str, str]) -> None:
        self.name = name
        self.settings = settings
        self.url = httpx.URL(settings.base_url)
        self.host = self.url.netloc
        self.base_path = self.url.raw_path.rstrip(b"/")
        self.dialect = DIALECTS.get(settings.dialect or "")
        self.key = settings.key_in(environ)
        self._any_model = settings.profile("", settings.dialect or "")
        self.learnt = Profile()  # from its refusals
        # By dialect and model: until when a probe holds, and whether it found out, and what.
        self.prefills: dict[object, tuple[float, asyncio.Task[tuple[bool, Prefill | None]]]] = {}
        self.signer = self._make_signer()
        self.holds_key = self.key is not None or self.signer is not None
        self.client_timeouts = TimeoutQueue(settings.client_timeout)
        self.timeouts = Timeouts(
            first_byte=settings.first_byte_timeout,
            idle=settings.idle_timeout,
            progress=settings.progress_timeout,
            trailing=settings.trailing_timeout,
            client=settings.client_timeout,
        )
        self.deadline_checks = TimeoutQueue(self.timeouts.shortest)
        self.prices = Prices(name, settings)
        self.budget = RetryBudget(settings.retry_budget)
        self.breaker = Breaker(settings.skip_after, settings.skip_for)
        self._trust = make_ssl_context(settings.ca_file)
        self.transport = open_transport(self.url, self._trust, settings.pool_idle_timeout)
        is_proxied = self.transport.is_proxied
        self.address = Address(self.url.raw_host.decode(), settings.connect_timeout, is_proxied)
        self.needed_headers = frozenset(name.encode() for name in settings.forward_headers)
        self.audit_options = Options(
            trust_done=settings.trust_done,
            stop_reasons=settings.stop_reasons,
            strict=settings.strict,
            fail_on=settings.fail_on,
            tolerate=settings.tolerate,
        )

    def is_same_as(self, other: "Upstream | None") -> bool:
        """Never for one that signs: AWS's credentials may have changed unseen."""
        return (
            other is not None
            and self.signer is None
            and (self.settings, self.key, self._trust) == (other.settings, other.key, other._trust)
        )

    def credentials(self, dialect: Dialect) -> Headers:
        """The headers that carry the server's key, if it holds one."""
        return [] if self.key is None else [credential(self._any_model, dialect, self.key)]

    def profile(self, model: str, dialect: str) -> Profile:
        """For a request that Lastword writes."""
        return self.settings.profile(model, dialect) | self.learnt

    def _make_signer(self) -> "Signer | None":
        if self.settings.aws_region is None:
            return None
        from lastword.upstream.aws.signer import Signer

        return Signer(self.url, self.settings.aws_region, self.settings.connect_timeout)


class RetryBudget:
    """Keeps retries from multiplying an outage.

    Each request earns a fraction of a retry. Only a retry that failed is charged: one that worked
    added no load to an outage, and a blip that breaks every open stream should be mended in full.
    """

    def __init__(self, earned_per_request: float) -> None:
        self._earned = earned_per_request
        self._balance = BUDGET_BURST

    @property
    def allows_retry(self) -> bool:
        return self._balance >= 1

    def earn(self) -> None:
        self._balance = min(self._balance + self._earned, BUDGET_BURST)

    def charge(self) -> None:
        self._balance -= 1


class Breaker:
    """Opens after some failures in a row. Then one request at a time is let through, to probe."""

    def __init__(self, skip_after: int, skip_for: float) -> None:
        self._skip_after = skip_after
        self._skip_for = skip_for
        self._failures = 0
        self._probe_at = 0.0

    @property
    def is_open(self) -> bool:
        return self._failures >= self._skip_after

    def admits(self) -> bool:
        if not self.is_open:
            return True
        if monotonic() < self._probe_at:
            return False
        self._probe_at = monotonic() + self._skip_for
        return True

    def note(self, failed: bool) -> None:
        self._failures = self._failures + 1 if failed else 0
        if self.is_open:
            self._probe_at = monotonic() + self._skip_for


class Address:
    """Whether an upstream is on this machine or a private network, and so may ask for no key."""

    def __init__(self, host: str, timeout: float, is_proxied: bool) -> None:
        self._host = host.rstrip(".")
        self._timeout = timeout
        self._is_proxied = is_proxied
        self._is_private = True  # behind a forward proxy, a name may never be found here
        self._due = -math.inf  # for a look-up
        self._lookup: asyncio.Task[None] | None = None
        self._has_answer = False
        try:
            self._settle(_is_private(host), math.inf)
        except ValueError:
            if "." not in self._host or self._host.endswith(_PRIVATE_ENDINGS):
                self._settle(True, math.inf)
            elif self._host in _PUBLIC_HOSTS:  # they ask for a key, wherever a VPN sends them
                self._settle(False, math.inf)

    @property
    def is_always_public(self) -> bool:
        """With no look-up, whose answer could change."""
        return self._due == math.inf and not self._is_private

    async def is_private(self) -> bool:
        """A request waits for the first look-up alone. Raises `HttpError` if nothing is known."""
        if monotonic() > self._due and (self._lookup is None or self._lookup.done()):
            self._lookup = asyncio.create_task(self._look_up())
        if self._lookup is not None and not self._has_answer:
            await asyncio.shield(self._lookup)
        if not self._has_answer:
            if limit := shortage_now():
                words = f"this instance's machine has run out of {limit}"
                raise LimitError(503, Ending.OUT_OF_RESOURCES.value, words, limit)
            raise HttpError(502, "connect_error", "the upstream's address can't be looked up")
        return self._is_private

    def _settle(self, is_private: bool, seconds: float) -> None:
        self._is_private, self._has_answer, self._due = is_private, True, monotonic() + seconds

    async def _look_up(self) -> None:
        loop = asyncio.get_running_loop()
        try:
            async with asyncio.timeout(self._timeout):
                found = await loop.getaddrinfo(self._host, None, type=socket.SOCK_STREAM)
            self._settle(any(_is_private(str(entry[4][0])) for entry in found), FRESH_SECONDS)
        except (OSError, ValueError):
            if self._has_answer or self._is_proxied:
                self._settle(self._is_private, FRESH_SECONDS)


def _is_private(text: str) -> bool:
    address = ipaddress.ip_address(text)
    return not (getattr(address, "ipv4_mapped", None) or address).is_global
