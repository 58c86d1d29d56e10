"""A request's way through the real server and relay, to an upstream on loopback.

An input is five choices, and a request with no version and no framing, which are added here.
`$T` in its head stands for an access token, `$J` for a user's JWT, and `$E` for an expired one.
"""

import gzip
import json
import posixpath
import re
from itertools import cycle, product
from unittest.mock import patch
from urllib.parse import unquote_to_bytes

import jwt

from lastword.drill.dialects import DIALECTS
from lastword.net.bodies import memory, reader
from tests.fuzz.inputs import chunked, run, split
from tests.fuzz.relay_rig import JWT_SECRET, SERVER_KEY, TOKEN, rig

SECRETS = {
    b"$T": TOKEN.encode(),
    b"$J": jwt.encode({"sub": "a", "exp": 1 << 40}, JWT_SECRET).encode(),
    b"$E": jwt.encode({"sub": "a", "exp": 1}, JWT_SECRET).encode(),
}
PREFIXES = [b"/plain", b"/lender", b"/down", b"/api/llm/plain", b""]
KEY_HEADERS = [b"authorization", b"api-key", b"x-api-key", b"x-goog-api-key"]
HEADERS = [b"authorization: Bearer $J", b"x-api-key: $T", b"x-goog-api-key: $E", b"api-key: own"]
HEADERS += [b"x-lastword-token: $T", b"cookie: a=b; lastword_token=$J", b"authorization: bearer $T"]
HEADERS += [b"x-lastword-mode: hold", b"x-lastword-mode: guard", b"x-lastword-caller: me"]
HEADERS += [b"x-lastword-mode: rescue"]
HEADERS += [b"expect: 100-continue", b"connection: upgrade, te", b"upgrade: h2c", b"host: a"]
HEADERS += [b"content-encoding: br", b"origin: http://page.test", b"anthropic-version: 1"]
WORDS = [*SECRETS, *(b"\n" + header for header in HEADERS), b"?key=$T", b"&key=$J", b"?alt=sse"]
WORDS += [b"/..", b"/.", b"%2e", b"%2F", b"%5c", b"\\", b";", b"//", b"#", b"%00", b"%ff", b"%0a"]
WORDS += [
    b"HEAD",
    b"OPTIONS",
    b"CONNECT",
    b"PUT",
    b"/responses/a?stream=true",
    b"/chat/completions",
]
WORDS += [b'"model":', b'"stream":', b'"max_tokens":', b"NaN", b"1e999", b"\\ud83d", b"null", b"[]"]


def seeds(recorded=False):
    examples = [DIALECTS[name].example("m", s, None) for name in DIALECTS for s in (True, False)]
    requests = [(b"POST", path.encode(), json.dumps(body).encode()) for path, body in examples]
    requests += [(b"GET", b"/v1/models?key=$T&a=b", b""), (b"PUT", b"/v1/files", b"\0\xff" * 40)]
    requests += [(b"GET", path, b"") for path in (b"/v1/../../a", b"/v1/%2e%2E/..;a/b")]
    headers = cycle(HEADERS)
    for index, (prefix, (method, path, body)) in enumerate(product(range(len(PREFIXES)), requests)):
        head = b"\n".join([b"%b %b" % (method, path), next(headers), next(headers)])
        yield bytes([prefix, index % 3, index % 7, index % 8, index]) + head + b"\n\n" + body


def check(data):
    prefix, framing, version, packing, cut, text = split(data, 5)
    head, _, body = text.partition(b"\n\n")
    for word, secret in SECRETS.items():
        head = head.replace(word, secret)
    start, *fields = [line for line in head.splitlines() if line] or [b""]
    method, _, target = start.partition(b" ")
    start = b"%b %b%b HTTP/1.%d" % (method, PREFIXES[prefix % len(PREFIXES)], target, version != 6)
    fields = [f for f in fields if not re.match(rb"(?i)content-length|transfer-encoding", f)]
    if packing % 8 == 7:
        fields, body = [*fields, b"content-encoding: gzip"], gzip.compress(body, mtime=0)
    field, framed = frame(body, framing, cut)
    if not any(f.lower().startswith(b"host:") for f in fields):
        fields.append(b"host: localhost")
    head = b"\r\n".join([start, b"connection: close", *fields, *field, b"", b""])

    # Small, so that short bodies take their share and are outlined.
    with patch.object(memory, "FREE_BYTES", 16), patch.object(reader, "SMALL_BYTES", 64):
        reply, arrivals = run(rig().exchange([head, *chunked(framed, cut | 2)]))

    status = re.match(rb"(?:HTTP/1.1 100 .*\r\n\r\n)?HTTP/1.1 (\d+)", reply)
    assert status, "no reply"
    assert int(status[1]) < (500 if not arrivals else 600) and status[1] != b"500", reply
    assert arrivals or status[1] != b"200" or method == b"OPTIONS"
    assert SERVER_KEY.encode() not in reply
    assert len({arrival.base for arrival in arrivals}) == len(arrivals), "it was sent twice"
    for arrival in arrivals:
        check_path(arrival)
        check_secrets(arrival)
        assert arrival.method == method.strip()
        if any(SERVER_KEY.encode() in value for _, value in arrival.headers):
            assert SECRETS[b"$T"] in unquote_to_bytes(head), "a key was lent to a stranger"
            assert isinstance(json.loads(arrival.body), dict)  # it is written anew
        else:
            assert arrival.body == body


def frame(body, framing, cut):
    if framing % 3 == 0:
        chunks = [b"%x\r\n%b\r\n" % (len(chunk), chunk) for chunk in [*chunked(body, cut), b""]]
        return [b"transfer-encoding: chunked"], b"".join(chunks)
    return [b"content-length: %d" % len(body)] if body or framing % 3 == 1 else [], body


def check_path(arrival):
    """As a plain server reads it, and as ones that take escapes, backslashes and parameters."""
    path = arrival.target.partition(b"?")[0]
    decoded = unquote_to_bytes(path).replace(b"\\", b"/")
    for reading in (path, decoded, re.sub(rb";[^/]*", b"", decoded)):
        assert (posixpath.normpath(reading) + b"/").startswith(arrival.base + b"/"), path


def check_secrets(arrival):
    """In the places where Lastword takes them. Anywhere else they are the client's own data."""
    values = []
    for name, value in arrival.headers:
        assert not name.startswith(b"x-lastword-")
        if name in KEY_HEADERS:
            values.append(re.sub(rb"(?i)^bearer +", b"", value))
        elif name == b"cookie":
            values += re.findall(rb"(?:^|;) *lastword_token=([^;]*)", value)
    pairs = (pair.partition(b"=") for pair in arrival.target.partition(b"?")[2].split(b"&"))
    values += [unquote_to_bytes(v) for name, _, v in pairs if unquote_to_bytes(name) == b"key"]
    assert not set(values) & set(SECRETS.values()), "a secret reached the upstream"
