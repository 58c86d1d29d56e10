"""Where a request can carry a token or a provider's key."""

import re
from collections.abc import Iterator
from urllib.parse import unquote_to_bytes

from lastword.net.downstream import ClientRequest
from lastword.net.headers import find
from lastword_auditor.wire import DIALECTS

TOKEN_HEADER = b"x-lastword-token"
TOKEN_COOKIE = b"lastword_token"
KEY_HEADERS = frozenset({b"api-key", *(dialect.key_header for dialect in DIALECTS.values())})
KEY_PARAMETERS = frozenset(d.key_parameter for d in DIALECTS.values() if d.key_parameter)
# A browser can set no header on a WebSocket, so OpenAI takes a key as a subprotocol.
SUBPROTOCOLS = b"sec-websocket-protocol"
_KEY_IN_SUBPROTOCOL = re.compile(rb"openai-insecure-api-key\.([^\s,]*)")

_SIGNATURE = re.compile(rb"AWS4-[\w-]+ +Credential=([^\s,]*)/\d{8}/")


def credentials(request: ClientRequest) -> Iterator[bytes]:
    """What a client chose to send, which a cookie is not."""
    yield from (value.strip() for name, value in request.headers if name == TOKEN_HEADER)
    yield from keys(request)


def keys(request: ClientRequest) -> Iterator[bytes]:
    """Whatever stands where a provider's key would."""
    yield from (bare_key(value) for name, value in request.headers if name in KEY_HEADERS)
    query = parameters(request.query)
    yield from (value for name, value, _ in query if name in KEY_PARAMETERS)
    if request.header(SUBPROTOCOLS):
        yield from keys_in_subprotocols(find(request.headers, SUBPROTOCOLS))


def keys_in_subprotocols(offer: bytes) -> list[bytes]:
    return _KEY_IN_SUBPROTOCOL.findall(offer)


def parameters(query: bytes) -> Iterator[tuple[bytes, bytes, bytes]]:
    """Each name, value and pair as written. A `+` stays one: a token has those, and no spaces."""
    for pair in query.split(b"&"):
        name, _, value = pair.partition(b"=")
        yield unquote_to_bytes(name), unquote_to_bytes(value).strip(), pair


def is_signed(request: ClientRequest) -> bool:
    """With an AWS signature."""
    return request.header(b"authorization").startswith(b"AWS4-")


def bare_key(value: bytes) -> bytes:
    """Of an AWS signature, the access key's id: the one part that its SDKs send as it is given."""
    if signature := _SIGNATURE.match(value):
        return signature[1]
    return (value[6:] if value[:7].lower() in (b"bearer ", b"bearer") else value).strip()


def cookie_tokens(request: ClientRequest) -> Iterator[bytes]:
    for header, cookies in request.headers:
        for cookie in cookies.split(b";") if header == b"cookie" else ():
            name, _, value = cookie.partition(b"=")
            if name.strip() == TOKEN_COOKIE:
                yield unquote_to_bytes(value.strip().strip(b'"'))
