"""An upstream at run time: where it is, how it is reached, and how its replies are judged."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

import httpx

from lastword.http.headers import Headers
from lastword.interrupts import TimeoutQueue
from lastword.settings import UpstreamSettings
from lastword.telemetry.prices import Prices
from lastword.transport import make_ssl_context, open_transport
from lastword.upstream.address import Address
from lastword.upstream.health import Breaker, RetryBudget
from lastword_auditor.wire import DIALECTS, Dialect, Options, Timeouts
from lastword_harness.models.profile import Profile, credential

if TYPE_CHECKING:
    from lastword.upstream.aws.signer import Signer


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
