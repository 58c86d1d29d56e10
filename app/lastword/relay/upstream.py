"""An upstream at run time: where it is, how it is reached, and how its replies are judged."""

from collections.abc import Mapping

import httpx

from lastword.relay.interrupts import Patience
from lastword.relay.retry.health import Breaker, Budget
from lastword.settings import UpstreamSettings
from lastword.transport import make_ssl_context, open_transport
from lastword_auditor.dialects import DIALECTS
from lastword_auditor.options import Options


class Upstream:
    def __init__(self, name: str, settings: UpstreamSettings, environ: Mapping[str, str]) -> None:
        self.name = name
        self.settings = settings
        self.url = httpx.URL(settings.base_url)
        self.host = self.url.netloc
        self.base_path = self.url.raw_path.rstrip(b"/")
        self.dialect = DIALECTS.get(settings.dialect or "")
        self.key = settings.key_in(environ)
        self.client_patience = Patience(settings.client_timeout)
        self.budget = Budget(settings.retry_budget)
        self.breaker = Breaker(settings.skip_after, settings.skip_for)
        self.transport = open_transport(self.url, make_ssl_context(settings.ca_file))
        self.audit_options = Options(
            trust_done=settings.trust_done, stop_reasons=settings.stop_reasons
        )
