"""Trouble on this side of the way to an upstream is never counted as that upstream's."""

import json
import os
import sys
import threading
from contextlib import ExitStack

import httpx
import pytest

from tests.e2e.conftest import ANSWER, CHAT, WORD, asking, question, reply_on
from tests.support.service import PATIENCE, Service, eventually
from tests.support.upstream import Reply

resource = pytest.importorskip("resource")
linux = pytest.mark.skipif(sys.platform != "linux", reason="it sets another process's limit")


def take_all_files(service):
    """Gives what undoes it."""
    pid, kind = service.process.pid, resource.RLIMIT_NOFILE
    before = resource.prlimit(pid, kind)
    resource.prlimit(pid, kind, (3, before[1]))  # those that are open stay so
    return lambda: resource.prlimit(pid, kind, before)


@linux
@pytest.mark.parametrize("host", ["127.0.0.1", "localhost"])
def test_with_no_descriptor_for_the_upstream(up, host):
    up.script(Reply(ANSWER, ending="hangup"))
    url = f"http://{host}:{up.port}"
    with (
        Service(upstream=url, config="retries = 2") as service,
        httpx.Client(base_url=service.url, timeout=PATIENCE) as client,
    ):
        service.record(client.post(f"/openai{CHAT}", json=question()))  # and so all is imported
        undo = take_all_files(service)
        reply = client.post(f"/openai{CHAT}", json=question())
        undo()
        assert (reply.status_code, reply.headers.get("x-should-retry")) == (503, None)
        record = service.record(reply)
        assert (record["fault"], record["error_type"]) == ("lastword", "out_of_resources")
        assert "open_files" in reply.text and "has run out of open_files" in service.stderr
        assert service.total("refusals_total", limit="open_files") >= 1


@linux
def test_connections_that_the_loop_drops_leave_a_record(up):
    with Service(upstream=up.url) as service:
        undo = take_all_files(service)
        eventually(lambda: "open_files" in service.stderr, 10)
        undo()
        assert service.total("refusals_total", limit="open_files") >= 1


@linux
def test_with_few_descriptors_every_stream_is_served_or_told_why(up, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(
        "import resource\nresource.setrlimit(resource.RLIMIT_NOFILE, (80, 80))"
    )
    path = os.pathsep.join(filter(None, [str(tmp_path), os.getenv("PYTHONPATH")]))
    gate = threading.Event()
    up.script(Reply([WORD, gate, *ANSWER]))
    with Service(upstream=up.url, env={"PYTHONPATH": path}) as service, ExitStack() as stack:
        refused = 0
        for _ in range(45):
            with ExitStack() as stream:
                reply = stream.enter_context(reply_on(stream.enter_context(asking(service))))
                if reply.status == 200:
                    stack.push(stream.pop_all())
                else:
                    assert (reply.status, json.load(reply)["error"]["code"]) == (503, "open_files")
                    refused += 1
        assert 0 < refused < 45
        gate.set()
        stack.close()
        eventually(lambda: httpx.get(f"{service.url}/healthz").is_success)
        assert service.total("refusals_total", limit="open_files") >= refused
        assert service.total("outcomes_total", fault="upstream") == 0


@pytest.mark.parametrize("status", [407, 401])
@pytest.mark.parametrize("scheme", ["http", "https"])
def test_a_wrong_password_for_the_forward_proxy(up, send, scheme, status):
    up.script(Reply(status=status, headers={"www-authenticate": 'Basic realm="Tinyproxy"'}))
    proxy = {"ALL_PROXY": up.url.replace("//", "//user:secret@")}
    with Service(upstream=f"{scheme}://127.0.0.1:9", env=proxy) as service:
        got = send("POST", f"{service.url}/openai{CHAT}", json=question())
        record = service.record(got)
        assert (got.status, record["fault"]) == (503, "lastword")
        assert record["error_type"] == got.json()["error"]["code"] == "proxy_refused"
        assert "password" in service.stderr and "secret" not in service.stderr + str(got.body)
