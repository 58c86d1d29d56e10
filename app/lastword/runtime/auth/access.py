"""Who may use what is protected: a server's key, a tool, stored data, or a private upstream.

A request needs a token, from any address, since a proxy in front looks like a local client.
"""

import hashlib
import ipaddress
from collections.abc import Iterable

from lastword.net.downstream import ClientRequest
from lastword.net.errors import HttpError
from lastword.net.site import is_browser
from lastword.runtime.auth.credentials import TOKEN_HEADER, cookie_tokens, credentials, keys
from lastword.runtime.auth.tokens import MADE_TOKEN
from lastword.settings import Settings
from lastword.upstream.upstream import Upstream

# No page can have one of these names, so none can point it at this machine.
_LOCAL_NAMES = ("0.0.0.0", "host.docker.internal", "host.containers.internal")
_WHERE = "in x-lastword-token, as the API key, or in the cookie lastword_token"


class Access:
    def __init__(self, settings: Settings, tokens: Iterable[str]) -> None:
        self._settings = settings
        self._digests = {_digest(token.encode()) for token in tokens}
        self._hosts = {*_LOCAL_NAMES, *settings.allowed_hosts}
        self._is_configured = settings.configures_access
        self._is_on_loopback = _is_loopback(settings.host)

    def is_token(self, value: bytes) -> bool:
        # Digests, so that the time of the comparison says nothing about a token.
        return _digest(value) in self._digests

    def check(self, request: ClientRequest, need: str = "this needs an access token") -> None:
        """Raises an `HttpError` that says how to get in."""
        if self._settings.is_open:
            self._check_host(request)
            self.check_origin(request)
        elif not self._has_token(request):
            if not any(map(self.is_token, cookie_tokens(request))):
                raise HttpError(401, "token_required", self._way_in(request, need))
            self.check_origin(request)  # a browser adds its cookies to any page's request

    def check_metrics(self, request: ClientRequest) -> None:
        if self._is_configured:
            self.check(request)
        elif self._is_on_loopback and is_browser(request):  # a scraper may use any name for us
            self._check_host(request)

    async def check_upstream(self, request: ClientRequest, upstream: Upstream) -> None:
        """A private server often asks for no key, and counts on not being reached."""
        if upstream.address.is_always_public:
            return
        try:
            if self._is_configured and not upstream.settings.public:
                private = f"upstream {upstream.name} is private (see its setting public)"
                self.check(request, f"{private}, and needs an access token")
            elif self._is_on_loopback:
                self._check_page(request)
        except HttpError:
            if not self._has_token(request) and await upstream.address.is_private():
                raise

    def check_origin(self, request: ClientRequest) -> None:
        origin = request.header(b"origin").decode("latin-1").lower()
        host = request.header(b"host").decode("latin-1").lower()
        if origin in self._settings.allowed_origins or origin.partition("://")[2] == host:
            return
        if origin:
            message = f"pages from {origin[:200]!r} may not use this: add it to allowed_origins"
            raise HttpError(403, "origin_refused", message)

    def _way_in(self, request: ClientRequest, need: str) -> str:
        if request.header(TOKEN_HEADER) or any(map(MADE_TOKEN.search, keys(request))):
            need += ", and the one that was sent is not valid"
        own = ", or take one from its access_tokens" if self._settings.access_tokens else ""
        return f"{need}: run `lastword token` in Lastword's folder{own}. Send it {_WHERE}"

    def _has_token(self, request: ClientRequest) -> bool:
        return any(map(self.is_token, credentials(request)))

    def _check_page(self, request: ClientRequest) -> None:
        """A web page that the developer has open can reach loopback. Their own apps may."""
        self._check_host(request)
        scheme, _, host = request.header(b"origin").decode("latin-1").lower().partition("://")
        if scheme in ("http", "https", "null") and not _is_loopback(_name_in(host)):
            self.check_origin(request)
        elif not scheme and request.header(b"sec-fetch-site") == b"cross-site":  # as an image is
            raise HttpError(403, "origin_refused", "another site's page may not load this")

    def _check_host(self, request: ClientRequest) -> None:
        """A page can point its own name at this machine, but can't hide that name."""
        name = _name_in(request.header(b"host").decode("latin-1").lower())
        if name and not (_is_loopback(name) or name in self._hosts or "*" in self._hosts):
            message = f"the host {name[:200]!r} is not allowed: add it to allowed_hosts"
            raise HttpError(403, "host_refused", message)


def _digest(token: bytes) -> bytes:
    return hashlib.blake2s(token).digest()


def _name_in(host: str) -> str:
    name, colon, port = host.rpartition(":")
    return name if colon and not port.endswith("]") else host


def _is_loopback(name: str) -> bool:
    if name in ("localhost", "127.0.0.1") or name.endswith(".localhost"):
        return True
    try:
        address = ipaddress.ip_address(name.strip("[]"))
    except ValueError:
        return False
    return (getattr(address, "ipv4_mapped", None) or address).is_loopback
