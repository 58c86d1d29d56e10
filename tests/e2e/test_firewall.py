"""A firewall that forgets idle connections costs no request."""

import select
import socket
import struct
import time
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from tests.e2e.conftest import ANSWER, CHAT, question
from tests.support.service import Service
from tests.support.upstream import LoopbackServer, Reply

pytestmark = pytest.mark.slow

FORGETS_AFTER, SILENCE = 6, 9


class Firewall(LoopbackServer):
    """It tells nobody. What comes on a forgotten connection is dropped, or answered by a reset."""

    def __init__(self, port, resets):
        super().__init__()
        self._behind, self._resets = port, resets

    def serve(self, sock, number):
        with socket.create_connection(("127.0.0.1", self._behind)) as upstream:
            while readable := select.select([sock, upstream], [], [], FORGETS_AFTER)[0]:
                if not (data := readable[0].recv(1 << 16)):
                    return
                (upstream if readable[0] is sock else sock).sendall(data)
            while sock.recv(1 << 16) and not self._resets:
                pass
            sock.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))


@pytest.mark.parametrize("resets", [True, False], ids=["resets", "drops"])
def test_calls_after_a_silence_work_at_once(up, resets):
    def call(_):
        return httpx.post(f"{service.url}/openai{CHAT}", json=question(), timeout=20).content

    up.script(Reply(ANSWER, pause=0.05))
    with (
        Firewall(up.port, resets) as firewall,
        Service(upstream=firewall.url, is_plain=True) as service,
        ThreadPoolExecutor(3) as clients,
    ):
        for silence in (0, SILENCE):
            time.sleep(silence)
            assert set(clients.map(call, range(3))) == {b"".join(ANSWER)}
    assert len(up.requests) == 6
