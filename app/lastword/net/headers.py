"""Which headers cross the relay. Names are in lower case on both sides."""

import re
from email.utils import formatdate
from typing import TypeAlias

Headers: TypeAlias = list[tuple[bytes, bytes]]

STREAM_ID = b"x-lastword-stream-id"
VIA = (b"via", b"1.1 lastword")
FRAMING = (b"content-length", b"transfer-encoding")
_OURS = b"x-lastword-"
_HOP_BY_HOP = frozenset(
    {
        b"connection",
        b"keep-alive",
        b"proxy-authenticate",
        b"proxy-authorization",
        b"proxy-connection",
        b"te",
        b"trailer",
        b"transfer-encoding",
        b"upgrade",
    }
)
_NOT_TO_UPSTREAM = _HOP_BY_HOP | {b"host", b"content-length", b"expect"}
_NOT_TO_CLIENT = _HOP_BY_HOP | {
    # A browser would apply these to Lastword's whole origin, which may be a site's.
    *(b"alt-svc", b"strict-transport-security", b"clear-site-data"),
    *(b"nel", b"report-to", b"reporting-endpoints"),
    # An nginx in front would obey these.
    *(b"x-accel-redirect", b"x-accel-expires", b"x-accel-limit-rate", b"x-accel-charset"),
}
_REQUEST_IDS = (b"x-request-id", b"request-id", b"apim-request-id", b"x-amzn-requestid", b"cf-ray")
MAX_LABEL_LENGTH = 128
TOKEN = rb"[-!#$%&'*+.^_`|~0-9A-Za-z]++"
_FIELDS = re.compile(rb"(?:%b: [^\0\r\n]*+\r\n)*+" % TOKEN)


def to_upstream(headers: Headers) -> Headers:
    return _crossing(headers, _NOT_TO_UPSTREAM)


def can_cross(name: bytes) -> bool:
    return bool(to_upstream([(name, b"")]))


def to_client(headers: Headers) -> Headers:
    return _crossing(headers, _NOT_TO_CLIENT)


def encode_fields(headers: Headers) -> bytes:
    fields = b"\r\n".join([*map(b": ".join, headers), b""])
    if fields.count(b"\n") != len(headers) or not _FIELDS.fullmatch(fields):
        raise ValueError("an illegal character in a header")  # not quoted: it may be a key
    return fields


def date_header() -> tuple[bytes, bytes]:
    """For our own replies. A relayed one has its upstream's."""
    return b"date", formatdate(usegmt=True).encode()


def find(headers: Headers, wanted: bytes) -> bytes:
    """All of a header's values, or nothing."""
    values = []
    for name, value in headers:  # before Python 3.12, a comprehension would cost a call
        if name == wanted:
            values.append(value)
    return b",".join(values)


def without(headers: Headers, *names: bytes) -> Headers:
    return [pair for pair in headers if pair[0] not in names]


def for_own_reply(headers: Headers) -> Headers:
    """Those that outlive a reply that we replace: its ids, and what lets a page read it."""
    return [(n, v) for n, v in headers if n in _REQUEST_IDS or n.startswith(b"access-control-")]


def provider_request_id(headers: Headers) -> str | None:
    found = dict(headers)
    for name in _REQUEST_IDS:
        if name in found:
            return as_text(found[name])
    return None


def as_text(value: bytes) -> str:
    return value[:MAX_LABEL_LENGTH].decode(errors="replace")


def _crossing(headers: Headers, names: frozenset[bytes]) -> Headers:
    if listed := find(headers, b"connection"):
        names |= {name.strip() for name in listed.lower().split(b",")}
    return [pair for pair in headers if pair[0] not in names and not pair[0].startswith(_OURS)]
