"""CORS, for a page in `allowed_origins`: it may ask for anything, with its cookies."""

from collections.abc import Collection

from lastword.net.downstream import ClientRequest, Downstream
from lastword.net.headers import Headers, find, without

_METHODS = (b"DELETE", b"GET", b"HEAD", b"OPTIONS", b"PATCH", b"POST", b"PUT", b"QUERY")
_ASKED_METHOD = b"access-control-request-method"
_PREFLIGHT_VARIES = (
    b"Origin, Access-Control-Request-Method, Access-Control-Request-Headers, "
    b"Access-Control-Request-Private-Network"
)


def is_from_any(request: ClientRequest, origins: Collection[str]) -> bool:
    return find(request.headers, b"origin").decode("latin-1") in origins


def is_preflight(request: ClientRequest) -> bool:
    return request.method == "OPTIONS" and bool(request.header(_ASKED_METHOD))


async def answer_preflight(request: ClientRequest, downstream: Downstream) -> None:
    is_allowed = request.header(_ASKED_METHOD) in _METHODS
    status, body = (200, b"OK") if is_allowed else (400, b"Disallowed CORS method")
    headers = [
        *_admitting(request),
        (b"access-control-allow-methods", b", ".join(_METHODS)),
        (b"access-control-max-age", b"600"),
        (b"vary", _PREFLIGHT_VARIES),
        (b"content-type", b"text/plain; charset=utf-8"),
        (b"content-length", b"%d" % len(body)),
    ]
    if names := request.header(b"access-control-request-headers"):
        headers.append((b"access-control-allow-headers", names))
    if request.header(b"access-control-request-private-network"):
        headers.append((b"access-control-allow-private-network", b"true"))
    downstream.start(status, headers)
    downstream.write(body)
    downstream.end()
    await downstream.drain()


def readable_by(request: ClientRequest, exposed: bytes, headers: Headers) -> Headers:
    """A reply's headers, with ours in place of an upstream's. The page may read `exposed` ones."""
    varies = [value for name, value in headers if name == b"vary"]
    ours = [
        *_admitting(request),
        (b"access-control-expose-headers", exposed),
        (b"vary", b", ".join([*varies, b"Origin"])),
    ]
    return without(headers, *dict(ours)) + ours


def _admitting(request: ClientRequest) -> Headers:
    return [
        (b"access-control-allow-origin", request.header(b"origin")),
        (b"access-control-allow-credentials", b"true"),
    ]
