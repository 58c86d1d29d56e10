"""An upstream at run time: where it is, how it is reached, and how its replies are judged."""

import httpx

from lastword.settings import UpstreamSettings
from lastword.transport import make_ssl_context, open_transport
from lastword_auditor.dialects import DIALECTS
from lastword_auditor.options import Options


class Upstream:
    def __init__(self, name: str, settings: UpstreamSettings) -> None:
        self.name = name
        self.settings = settings
        self.url = httpx.URL(settings.base_url)
        self.host = self.url.netloc
        self.base_path = self.url.raw_path.rstrip(b"/")
        self.dialect = DIALECTS.get(settings.dialect or "")
        self.transport = open_transport(self.url, make_ssl_context(settings.ca_file))
        self.audit_options = Options(
            trust_done=settings.trust_done, stop_reasons=settings.stop_reasons
        )
