"""Whatever h11 reads, as a server or as httpx's client, means the same through Lastword.

For more seeds: TWIN_HTTP_SEEDS=20000 pytest tests/twin/test_http.py --timeout 0
"""

import contextlib
import os
import socket
import time
from collections import Counter
from functools import partial

import h11
import httpx
import pytest

from lastword.net.sockets import has_unacknowledged_bytes, reset_at_close
from tests.support.service import PATIENCE, Service
from tests.support.upstream import LoopbackServer
from tests.twin.exchanges import Maker

SEEDS = int(os.getenv("TWIN_HTTP_SEEDS", "400"))
GROUPS = 4
MAX_HEAD_BYTES = 100 << 10  # httpx's

# Requests that may get a 400 on purpose, and then reach no upstream.
SMUGGLING = "a proxy in front may see another end to this request, and so a second one inside it"
REFUSED = {
    "two framings": SMUGGLING,
    "a bare LF": SMUGGLING,
    "a folded header": SMUGGLING,
    "a loose chunk size": SMUGGLING,
    "a tab after chunked": SMUGGLING,
    "a control character": "no header may have one (RFC 9110, 5.5), and parsers differ on it",
    "a new method": "our parser knows the registered ones, and no provider has another",
    "dots": "it could leave the upstream's base path",
}
# A reply that breaks off, in plain sight.
NOT_FOR_NODE = "Node has the same parser as we do, so no provider can send one"
BROKEN = {"a malformed extension": NOT_FOR_NODE, "a folded trailer": NOT_FOR_NODE}
# Headers that differ on purpose. tests/e2e/test_site.py has those that identify a site's users,
# and tests/e2e/test_locations.py those that hold URLs. Trailers and 1xx are dropped, as by httpx.
OF_ONE_HOP = {b"connection", b"keep-alive", b"transfer-encoding", b"upgrade", b"expect", b"host"}
OURS = {b"via", b"x-lastword-mode", b"x-lastword-stream-id"}
OURS |= {b"x-lastword-attempts", b"x-lastword-upstream"}  # where there are retries
OF_PROTECTION = {b"accept-encoding", b"content-encoding"}  # all but `observe` need plain replies


def end_to_end(headers, also=frozenset()):
    options = b",".join(value for name, value in headers if name == b"connection")
    dropped = OF_ONE_HOP | OURS | also | {option.strip() for option in options.lower().split(b",")}
    return sorted((pair for pair in headers if pair[0] not in dropped), key=lambda pair: pair[0])


def send_in_pieces(sock, maker, data):
    for piece in maker.cut(data):
        sock.sendall(piece)
        time.sleep(0.0003)  # so that it is often read alone


def next_event(parser, sock):
    while (event := parser.next_event()) is h11.NEED_DATA:
        parser.receive_data(sock.recv(1 << 16))
    return event


class Provider(LoopbackServer):
    def serve(self, sock, number):
        while True:
            parser, body = h11.Connection(h11.SERVER, MAX_HEAD_BYTES), b""
            if not isinstance(request := next_event(parser, sock), h11.Request):
                return
            if parser.they_are_waiting_for_100_continue:
                sock.sendall(b"HTTP/1.1 100 Continue\r\n\r\n")
            try:
                while isinstance(event := next_event(parser, sock), h11.Data):
                    body += event.data
            except h11.RemoteProtocolError:
                return
            maker = self.maker
            also = {b"content-length"} | ({b"accept-encoding"} if self.is_protected else set())
            self.seen.append(
                (request.method, request.target, end_to_end(request.headers, also), body)
            )
            send_in_pieces(sock, maker, maker.made.reply)
            if maker.made.then == "resets":
                is_gone = partial(sock.getsockopt, socket.SOL_SOCKET, socket.SO_ERROR)
                while has_unacknowledged_bytes(sock) and not is_gone():  # a reset drops them
                    time.sleep(0.001)
                reset_at_close(sock, True)
            if maker.made.then != "stays":
                return


def call(provider, maker, url):
    """What the provider was asked, and what the client read."""
    made, url = maker.made, httpx.URL(url)
    provider.maker, provider.seen, provider.is_protected = maker, [], made.mode != "observe"
    parser, body, ending = h11.Connection(h11.CLIENT, MAX_HEAD_BYTES), b"", "ended"
    parser.send(h11.Request(method=made.method, target="/", headers=[("host", "")]))
    parser.send(h11.EndOfMessage())
    with socket.create_connection((url.host, url.port), PATIENCE) as sock:
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        head = made.method + b" " + url.raw_path.rstrip(b"/") + made.target + made.head
        send_in_pieces(sock, maker, head if made.waits else head + made.body)
        reply = next_event(parser, sock)
        if made.waits and reply.status_code == 100:
            send_in_pieces(sock, maker, made.body)
        while isinstance(reply, h11.InformationalResponse):
            reply = next_event(parser, sock)
        try:
            while isinstance(event := next_event(parser, sock), h11.Data):
                body += event.data
        except (h11.RemoteProtocolError, ConnectionResetError):
            ending = "broke"
        if url.path != "/" and parser.their_state is h11.DONE and reply.status_code != 400:
            assert_next_request_is_answered(parser, sock)
    also = {b"content-length"}
    if made.method == b"HEAD" and reply.status_code not in (204, 304):
        also = also if b"transfer-encoding" in dict(reply.headers) and url.path == "/" else set()
    if provider.is_protected and ending == "ended":
        also |= OF_PROTECTION
        with contextlib.suppress(httpx.DecodingError):
            body = httpx.Response(200, headers=list(reply.headers), content=bytes(body)).content
    headers = [(n, int(v) if n == b"content-length" else v) for n, v in reply.headers]
    return provider.seen, reply.status_code, end_to_end(headers, also), bytes(body), ending


def assert_next_request_is_answered(parser, sock):
    parser.start_next_cycle()
    sock.sendall(parser.send(h11.Request(method="GET", target="/readyz", headers=[("host", "")])))
    assert next_event(parser, sock).status_code == 200


@pytest.fixture(scope="module")
def provider():
    with Provider() as provider:
        yield provider


@pytest.fixture(scope="module")
def service(provider):
    config = "allow_hold = true\nretries = 0\n"
    config += f'upstreams.retrying = {{ base_url = "{provider.url}", retries = 2 }}\n'
    with Service(upstream=provider.url, config=config) as service:
        yield service


@pytest.mark.parametrize("group", range(GROUPS))
def test_it_means_the_same(provider, service, group):
    differing, tally = {}, Counter()
    for seed in range(group, SEEDS, GROUPS):
        maker = Maker(seed)
        made = maker.make()
        direct = call(provider, maker, provider.url)
        # `rescue` keeps nothing back without retries, but a retry would repeat a failed request.
        name = "retrying" if made.mode == "rescue" and made.status < 400 else "openai"
        through = call(provider, maker, f"{service.url}/{name}")
        if made.oddities & REFUSED.keys() and through[:2] == ([], 400):
            continue
        if made.oddities & BROKEN.keys() and through[-1] == "broke":
            direct, through = direct[:2], through[:2]
        tally[direct[-1]] += 1
        if direct != through:
            differing[seed] = [
                *made.oddities,
                *(
                    f"{a!r:.99} != {b!r:.150}"
                    for a, b in zip(direct, through, strict=True)
                    if a != b
                ),
            ]
    assert not differing, "\n".join(f"seed {seed}: {how}" for seed, how in differing.items())
    assert tally["ended"] > tally["broke"] > 0
