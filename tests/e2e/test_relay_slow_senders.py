"""`client_timeout` is for a client that has stopped sending, not for one that sends slowly."""

import contextlib
import time

import pytest

from tests.e2e.conftest import ANSWER, CHAT, record_of, reply_on, unique, wire
from tests.support.upstream import Reply


def test_a_client_that_stops_sending_is_cancelled(service, up):
    caller = unique()
    headers = ["content-length: 9", f"x-lastword-caller: {caller}"]
    with wire(service, f"POST /strict{CHAT}", headers):
        assert record_of(service, caller)["outcome"] == "cancelled"
    assert not up.requests


@pytest.mark.parametrize("path", [CHAT, "/v1/files"])
def test_data_renews_the_clients_deadline(service, up, path):
    up.script(Reply(ANSWER))
    with wire(service, f"POST /patient{path}", ["content-length: 25"]) as sock:
        with contextlib.suppress(ConnectionError):
            for _ in range(25):
                time.sleep(0.1)
                sock.sendall(b" ")
        with reply_on(sock) as reply:
            assert reply.status == 200
