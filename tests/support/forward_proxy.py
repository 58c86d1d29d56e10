"""A forward proxy on loopback, for CONNECT and for requests in absolute form."""

import contextlib
import re
import select
import socket
import struct

import httpx

from tests.support.upstream import LoopbackServer


class ForwardProxy(LoopbackServer):
    """Reaches loopback only, whatever host a request names, and passes resets on."""

    established = b"HTTP/1.1 200 Connection established\r\n\r\n"

    def __init__(self, tls=None):
        super().__init__(tls)
        self.requests = []  # (request line, headers) of the first request on each connection

    def serve(self, sock, number):
        received = b""
        while b"\r\n\r\n" not in received:
            if not (data := sock.recv(1 << 16)):
                return
            received += data
        line, *fields = received.partition(b"\r\n\r\n")[0].split(b"\r\n")
        self.requests.append((line, httpx.Headers([field.split(b": ", 1) for field in fields])))
        tunnel = line.startswith(b"CONNECT ")
        port = int(re.match(rb"\w+ (?:http://)?[^/: ]+:(\d+)", line)[1])
        with socket.create_connection(("127.0.0.1", port)) as upstream:
            upstream.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            if tunnel:
                sock.sendall(self.established)
            else:
                upstream.sendall(_origin_form(received))
            _copy(sock, upstream, bytes if tunnel else _origin_form)


def _origin_form(data):
    return re.sub(rb"\A([A-Z]+ )http://[^/ ]+", rb"\1", data)


def _copy(client, upstream, rewrite):
    while True:
        readable, _, _ = select.select([client, upstream], [], [])
        source = upstream if upstream in readable else client
        try:
            data = source.recv(1 << 16)
        except ConnectionResetError:
            client.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            return
        if not data:
            return
        if source is upstream:
            client.sendall(data)
        else:
            with contextlib.suppress(ConnectionError):  # its reply may still be there to read
                upstream.sendall(rewrite(data))
