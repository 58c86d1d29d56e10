"""What a handshake has settled, for all the messages on its socket."""

from dataclasses import dataclass

from lastword.net.downstream import ClientRequest
from lastword.net.errors import HttpError
from lastword.net.headers import Headers
from lastword.runtime.config import Config
from lastword.runtime.service import Service
from lastword.upstream.call import Call
from lastword.upstream.upstream import Upstream


@dataclass(frozen=True, slots=True)
class SocketTerms:
    service: Service
    config: Config
    request: ClientRequest
    call: Call
    agreed: Headers  # the 101's
    is_observed: bool  # the mode is `observe`

    def lender(self) -> Upstream:
        """A reload spares the socket, but may take back a token or a model. Raises `HttpError`."""
        config, name = self.service.config, self.call.upstream.name
        config.access.check(self.request)
        upstream = config.upstreams.get(name)
        if upstream is None or not (upstream.holds_key and upstream.settings.lend_key):
            raise HttpError(403, "key_not_lent", f"upstream {name} no longer lends its key")
        return upstream
