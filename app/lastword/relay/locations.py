"""The URLs in a reply's headers, made to lead a client where they would have led it directly.

A client follows them with its key. So one either stays below the prefix that the client called, or
names another host in full. Left as a bare path, it could mean another upstream here.
"""

import re
from collections.abc import Callable
from urllib.parse import SplitResult, urljoin, urlsplit

from lastword.net.downstream import ClientRequest
from lastword.net.headers import Headers
from lastword.relay.routes import climbs
from lastword.upstream.call import Call

_UPLOADS = (b"x-goog-upload-url", b"x-goog-upload-control-url")
URL_HEADERS = frozenset({b"location", b"content-location", b"link", *_UPLOADS})
_LINKED = re.compile(rb"(?<=<)[^<>]*+(?=>)")


class Locations:
    def __init__(
        self, request: ClientRequest, call: Call, path_to: Callable[[bytes], bytes], is_own: bool
    ) -> None:
        """`path_to` gives the client's path for one below the upstream's base.

        `is_own` says that the client chose this upstream, and has its own key for it.
        """
        self._request = request
        self._call = call
        self._path_to = path_to
        self._is_own = is_own

    def rewrite(self, headers: Headers) -> Headers:
        """Without those that the client must not follow."""
        rewritten = []
        for name, value in headers:
            try:
                if name == b"link":
                    value = _LINKED.sub(lambda found: self._reference(found[0]), value)
                elif name in URL_HEADERS:
                    value = self._upload(value) if name in _UPLOADS else self._reference(value)
            except ValueError:
                continue
            rewritten.append((name, value))
        return rewritten

    def _reference(self, value: bytes) -> bytes:
        """As a path, since only the client knows by which scheme and host it reaches us."""
        asked, url = self._resolve(value)
        below = self._below_base(url) if _origin(url) == _origin(asked) else None
        if below is not None:
            return self._ours(url, below)
        if not (self._is_own and url.netloc):
            raise ValueError
        return value if urlsplit(value.decode("latin-1")).scheme else _encoded(url)

    def _upload(self, value: bytes) -> bytes:
        """Google's SDKs need a whole URL, but mostly send the file to its path on our host.

        So it comes back to this upstream, whichever host and path it names.
        """
        _, url = self._resolve(value)
        path, header = url.path.encode("latin-1"), self._request.header
        if climbs(path) or not path.startswith(b"/"):
            raise ValueError
        is_tls = self._request.scheme == "https" or header(b"x-forwarded-proto")[:5] == b"https"
        origin = b"%b://%b" % (b"https" if is_tls else b"http", header(b"host") or b"localhost")
        return origin + self._ours(url, self._below_base(url) or path)

    def _resolve(self, value: bytes) -> tuple[SplitResult, SplitResult]:
        """The URL that we asked for, and the one that `value` means there."""
        upstream = self._call.upstream
        asked = f"{upstream.url.scheme}://{(upstream.host + self._call.target).decode('latin-1')}"
        return urlsplit(asked), urlsplit(urljoin(asked, value.decode("latin-1")))

    def _below_base(self, url: SplitResult) -> bytes | None:
        path, base = url.path.encode("latin-1"), self._call.upstream.base_path
        is_below = (path + b"/").startswith(base + b"/") and not climbs(path)
        return path.removeprefix(base) if is_below else None

    def _ours(self, url: SplitResult, below: bytes) -> bytes:
        return self._path_to(below) + _encoded(url._replace(scheme="", netloc="", path=""))


def _origin(url: SplitResult) -> tuple[str, str | None, int]:
    return url.scheme, url.hostname, url.port or (443 if url.scheme == "https" else 80)


def _encoded(url: SplitResult) -> bytes:
    return url.geturl().encode("latin-1")
