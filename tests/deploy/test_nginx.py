"""Two replicas behind a real nginx: with deploy/nginx.conf, and with nginx's defaults."""

import json
import re
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import product
from pathlib import Path
from types import SimpleNamespace

import httpx
import pytest
from websockets.exceptions import ConnectionClosed, InvalidStatus
from websockets.sync.client import connect

from lastword.drill.answers import PROSE
from tests.deploy.processes import running
from tests.e2e.conftest import ANSWER, CHAT, DONE, JSON, STOP, WORD, question, unique
from tests.e2e.hosted import COMPLETED, Client, Site, ending, held, of, refusal, says
from tests.e2e.pages import visit
from tests.support.browser import chromium
from tests.support.drill import running_drill
from tests.support.ports import free_port
from tests.support.postgres import Postgres
from tests.support.programs import ROOT, require
from tests.support.service import Service, eventually
from tests.support.upstream import Reply, Upstream
from tests.twin.clients.sdks import OFFICIAL, Call, make_all, wishes

pytestmark = pytest.mark.slow

TOKEN = {"x-lastword-token": "a-token-of-the-operator"}
ONE_TOKEN = f'access_tokens = ["{TOKEN["x-lastword-token"]}"]'
COMMITTED = (ROOT / "deploy" / "nginx.conf").read_text()
DEFAULTS = """
events {}
http {
    access_log /var/log/nginx/access.log;
    server { listen 127.0.0.1:8080; location / { proxy_pass http://127.0.0.1:8081; } }
}
"""
TRACELESS = DEFAULTS.replace("proxy_pass", "proxy_http_version 1.1; proxy_pass")
RELAYED = f"/openai{CHAT}"


@contextmanager
def nginx(config, *urls, headers=None):
    """A client of an nginx whose config differs only in its addresses, files and processes."""
    program, url = require("nginx"), f"http://127.0.0.1:{free_port()}"
    addresses = dict(zip(("8080", "8081", "8082"), (url, urls[0], urls[-1]), strict=True))
    config = re.sub(r"127\.0\.0\.1:(808\d)", lambda found: addresses[found[1]][7:], config)
    kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    config = config.replace("http {", "http {" + "".join(f"{k}_temp_path {k};" for k in kinds))
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "nginx.conf").write_text(config.replace("/var/log/nginx", folder))
        alone = "daemon off; master_process off; pid nginx.pid; error_log stderr;"
        command = (program, "-p", folder, "-c", "nginx.conf", "-e", "stderr", "-g", alone)
        place = SimpleNamespace(url=url, log=Path(folder, "access.log"))
        with (
            running(*command, ready_url=f"{url}/healthz"),
            Client(place, headers=headers) as client,
        ):
            yield client


@pytest.fixture(scope="module")
def up():
    require("nginx")
    with Upstream() as up:
        yield up


@pytest.fixture(scope="module")
def replicas(tmp_path_factory, up):
    with Postgres() as postgres, running_drill() as drill:
        settings = ONE_TOKEN + "\n[upstreams.drill]\npublic = true"  # the SDKs send no token
        site = Site(tmp_path_factory.mktemp("site"), up, settings, postgres.new_database())
        flags = ("--upstream", f"drill={drill.url}")
        with site.serve(*flags) as a, site.serve(*flags) as b:
            yield [a.service, b.service]


@pytest.fixture(scope="module")
def front(replicas):
    with nginx(COMMITTED, *(replica.url for replica in replicas), headers=TOKEN) as front:
        yield front


@pytest.fixture(scope="module")
def plain(replicas):
    with nginx(DEFAULTS, replicas[0].url, headers=TOKEN) as plain:
        yield plain


@pytest.fixture(scope="module")
def tokenless(up):
    with Service("--model=openai/m", upstream=up.url, is_plain=True) as service:
        yield service


@pytest.fixture(params=["front", "plain"])
def either(request):
    return request.getfixturevalue(request.param)


@pytest.mark.parametrize("mode", ["observe", "guard"])
def test_each_event_arrives_before_the_next_is_sent(either, up, mode):
    gates = [threading.Event() for _ in range(3)]
    up.script(Reply([WORD, gates[0], WORD, gates[1], WORD, gates[2], STOP, DONE]))
    with either.stream(
        "POST", RELAYED, json=question(), headers={"x-lastword-mode": mode}
    ) as reply:
        pieces = reply.iter_raw()
        for gate in gates:
            assert next(pieces) == WORD
            gate.set()
        assert b"".join(pieces) == STOP + DONE


def test_the_sdks_see_what_they_would_see_without_it(either):
    cells = [
        *product(["guard"], ["none", "cut", "cut-mid-event", "reset", "bad-arguments"]),
        *product(["observe"], ["none", "reset"]),
    ]
    url = f"{either.service.url}/drill"
    calls = {
        (client, mode, fault): Call(client, url, wishes(fault=fault) | {"x-lastword-mode": mode})
        for client, (mode, fault) in product(OFFICIAL, cells)
    }
    wrong = {}
    for (client, mode, fault), seen in make_all(calls).items():
        if fault == "none":
            is_right = (seen.text, seen.errors) == (PROSE, "")
        else:
            is_right = bool(seen.raised) and (mode == "guard") == ("Lastword: " in seen.errors)
        if not is_right:
            wrong[str(client), mode, fault] = seen
    assert wrong == {}


def test_a_client_that_leaves_closes_the_upstream(either, front, up):
    up.script(Reply([WORD], ending="stall"))
    with either.stream("POST", RELAYED, json=question()) as reply:
        next(reply.iter_raw())
    assert up.requests[-1].peer_closed.wait(30)
    path = f"/api/streams/{reply.headers['x-lastword-stream-id']}"
    assert eventually(lambda: front.get(path).json().get("outcome")) == "cancelled"


def test_a_turn_streams_even_under_the_defaults(either, up):
    reply, gate = held()
    up.script(reply)
    stream = either.begin(unique(), message="Count.").until("text")
    gate.set()
    assert ending(stream.rest()) == COMPLETED


def test_a_turn_is_resumed_on_both_replicas(front, replicas, up):
    (reply, gate), id = held(), unique()
    up.script(reply)
    last = front.begin(id, message="Count.").until("text").drop()
    listeners = [front.resume(id, last) for _ in range(4)]
    gate.set()
    for listener in listeners:
        events = listener.rest()
        assert (of(events, "text", "text"), ending(events)) == (["two."], COMPLETED)

    def served_by():
        found = re.findall(rf"{id}/stream 200 \S+ (\S+)", front.service.log.read_text())
        return len(found) == len(listeners) and set(found)

    assert eventually(served_by) == {replica.url.removeprefix("http://") for replica in replicas}


def test_large_bodies_and_many_headers_pass(front, up):
    text = "x" * (20 << 20)
    headers = JSON | {f"x-limit-{number}": "9" * 100 for number in range(80)}
    up.script(Reply([text], headers=headers))
    reply = front.post("/openai/v1/embeddings", json={"input": text})
    assert (reply.status_code, len(reply.text)) == (200, len(text))
    up.script(Reply(ANSWER))
    assert front.post(RELAYED, json=question(user=text)).content == b"".join(ANSWER)
    assert len(up.requests[-1].json()["user"]) == len(text)


def test_by_default_nginx_refuses_them(plain, up):
    up.script(Reply(ANSWER, headers={"x-limits": "9" * 20_000}))
    assert plain.post(RELAYED, json=question()).status_code == 502
    assert plain.post(RELAYED, json=question(user="x" * (1 << 20))).status_code == 413


def test_the_path_is_left_alone_and_a_key_in_the_query_is_not_logged(front, up):
    up.script(Reply(["{}"], headers=JSON))
    target = "/v1beta/files/a%2Fb?key=the-clients-key"
    id = front.get(f"/gemini{target}").headers["x-lastword-stream-id"]
    assert up.requests[-1].target == target.encode()
    eventually(lambda: id in front.service.log.read_text())
    assert "the-clients-key" not in front.service.log.read_text()


def test_a_replica_that_is_gone_is_passed_over(replicas, up):
    up.script(says("Hi."))
    with nginx(
        COMMITTED, f"http://127.0.0.1:{free_port()}", replicas[0].url, headers=TOKEN
    ) as front:
        assert [front.post(RELAYED, json=question()).status_code for _ in range(4)] == [200] * 4


@pytest.mark.parametrize("workers", [1, 2])
@pytest.mark.parametrize("size", [1, 3 << 20])
def test_a_replica_that_gets_sigterm_loses_no_request_and_repeats_none(workers, size):
    with (
        Upstream() as up,
        Service("--workers", workers, upstream=up.url) as leaving,
        Service(upstream=up.url) as staying,
        nginx(COMMITTED, leaving.url, staying.url) as front,
        ThreadPoolExecutor(4) as pool,
    ):
        (reply, gate), got, enough = held(), [], threading.Event()
        up.script(reply, Reply(ANSWER))

        def keep_asking():
            while not enough.is_set():
                got.append(front.post(RELAYED, json=question(user="x" * size)).content)

        def await_more():
            wanted = len(got) + (60 if size == 1 else 15)
            eventually(lambda: len(got) > wanted)

        with httpx.stream("POST", leaving.url + RELAYED, json=question()) as long:
            askers = [pool.submit(keep_asking) for _ in range(4)]
            try:
                eventually(leaving.records)
                leaving.process.terminate()
                eventually(lambda: httpx.get(f"{leaving.url}/readyz").is_error)
                await_more()
                gate.set()
                assert long.read().endswith(DONE)
                assert leaving.process.wait(60) == 0
                await_more()
            finally:
                enough.set()
        assert [asker.result() for asker in askers] == [None] * 4
        assert set(got) == {b"".join(ANSWER)}
        assert [len(request.json()["user"]) for request in up.requests[1:]] == [size] * len(got)
        assert "resends" not in str([request.headers for request in up.requests]).lower()


@contextmanager
def stopping(up):
    """A replica in its grace period."""
    reply, gate = held()
    up.script(reply)
    with (
        Service("--model=openai/m", upstream=up.url, config=ONE_TOKEN) as service,
        httpx.stream("POST", service.url + RELAYED, json=question(), headers=TOKEN),
    ):
        service.process.terminate()
        eventually(lambda: httpx.get(f"{service.url}/readyz").is_error)
        yield service
        gate.set()


def test_a_resent_request_keeps_its_target_and_a_turn_is_resent_too(replicas, up):
    with stopping(up) as leaving:
        up.script(says("Hi."))
        with nginx(COMMITTED, replicas[0].url, leaving.url, headers=TOKEN) as front:
            for _ in range(2):
                assert front.put("/openai/a%2Fb?c=d", content="e").status_code == 200
                assert up.requests[-1].target == b"/a%2Fb?c=d"
        with nginx(COMMITTED, replicas[0].url, leaving.url, headers=TOKEN) as front:
            for _ in range(2):
                assert ending(front.begin(unique(), message="Hi.").rest()) == COMPLETED


@pytest.mark.parametrize("other", ["none", "gone", "stopping"])
def test_with_no_replica_to_take_a_request_the_client_is_told_to_retry(up, other):
    config = re.sub(r"server \S+:8082.*", "", COMMITTED) if other == "none" else COMMITTED
    with stopping(up) as leaving:
        second = f"http://127.0.0.1:{free_port()}" if other == "gone" else leaving.url
        before = len(up.requests)
        with nginx(config, leaving.url, second, headers=TOKEN) as front:
            got = {front.post(RELAYED, json=question()).status_code for _ in range(4)}
        assert got <= ({503} if other == "none" else {502, 503})
        assert len(up.requests) == before


def test_the_request_of_a_replica_that_is_killed_is_not_resent(replicas, up):
    gate, before = threading.Event(), len(up.requests)
    up.script(Reply(ANSWER, head_gate=gate))
    config = COMMITTED.replace("8082 ", "8082 backup ")
    with (
        Service(upstream=up.url) as dying,
        nginx(config, dying.url, replicas[0].url, headers=TOKEN) as front,
        ThreadPoolExecutor(1) as pool,
    ):
        asked = pool.submit(front.post, RELAYED, json=question())
        eventually(lambda: len(up.requests) > before)
        dying.process.kill()
        dying.process.wait()
        gate.set()
        assert (asked.result().status_code, len(up.requests)) == (502, before + 1)


def test_an_upstream_cannot_steer_nginx(either, up):
    up.script(Reply(["{}"], headers=JSON | {"X-Accel-Redirect": "/healthz"}))
    assert either.post("/openai/v1/embeddings", json={}).text == "{}"


@pytest.mark.parametrize("path", [RELAYED, "/api/chat"])
def test_a_wrong_token_with_a_large_body_gets_its_401(front, path):
    body, wrong = question(user="x" * (6 << 20)), {"x-lastword-token": "wrong"}
    assert {front.post(path, json=body, headers=wrong).status_code for _ in range(20)} == {401}


def test_a_request_that_a_provider_may_have_had_is_not_sent_to_the_other_replica(replicas, up):
    up.script(Reply(["{}"], 503, JSON | {"x-lastword-resend": "1"}))
    with nginx(COMMITTED, *(replica.url for replica in replicas), headers=TOKEN) as front:
        before = len(up.requests)
        assert front.post(RELAYED, json=question()).status_code == 503
        assert len(up.requests) == before + 1


@pytest.mark.parametrize(
    "config", [COMMITTED, DEFAULTS, TRACELESS], ids=["committed", "defaults", "traceless"]
)
def test_a_proxy_in_front_opens_nothing_but_the_relay(tokenless, up, config):
    up.script(Reply(ANSWER))
    with nginx(config, tokenless.url) as front:
        assert refusal(front.get("/api/streams")) == (401, "token_required")
        assert refusal(front.get("/api/sessions")) == (401, "token_required")
        assert refusal(front.post("/api/chat", json={"message": "Hi."})) == (401, "token_required")
        assert front.post(RELAYED, json=question()).status_code == 200
        assert front.get("/api/sessions", headers={"x-lastword-token": tokenless.token}).is_success


def test_a_pages_cookie_works_from_the_proxys_origin_if_host_is_kept(front, plain):
    url, cookie = front.service.url, {"cookie": f"lastword_token={TOKEN['x-lastword-token']}"}
    assert httpx.get(f"{url}/api/streams").status_code == 401
    assert httpx.get(f"{url}/api/streams", headers=cookie | {"origin": url}).status_code == 200
    url = plain.service.url
    assert httpx.get(f"{url}/api/streams", headers=cookie | {"origin": url}).status_code == 403


@pytest.mark.parametrize("strips", [False, True])
def test_below_a_path(up, strips):
    config = COMMITTED.replace("location / {", "location /llm/ {")
    ready = "location = /healthz { return 200; }"
    config = config.replace("location = /metrics", f"{ready} location = /llm/metrics")
    if strips:
        config = config.replace("http://lastword;", "http://lastword/;", 1)
    token = TOKEN["x-lastword-token"]
    settings = f'root_path = "/llm"\ncapture = "failures"\naccess_tokens = ["{token}"]'
    settings += '\nmode = "observe"\nupstreams.openai.public = true'
    up.script(Reply([WORD]))
    with Service(upstream=up.url, config=settings) as service, nginx(config, service.url) as front:
        assert front.post(f"/llm{RELAYED}", json=question()).content == WORD
        assert front.get("/llm/metrics").status_code == 404
        front.post("/llm/openai/a%2Fb")
        assert up.requests[-1].target == (b"/a/b" if strips else b"/a%2Fb")
        with chromium() as browser, visit(browser, front.service.url, True, "/llm") as page:
            page.get_by_label("Access token").fill(token)
            page.keyboard.press("Enter")
            page.get_by_role("link", name="Cut off", exact=True).click()
            with page.expect_download() as saving:
                page.get_by_role("link", name="Download").click()
            assert "Hello" in saving.value.path().read_text()
            assert f"POST {CHAT} failed" in page.inner_text(".ticket")


def socket_to(front, target="/drill/v1/responses", **options):
    return connect(front.service.url.replace("http", "ws") + target, **options)


def begin_response(socket):
    socket.send(json.dumps({"type": "response.create", "model": "m", "input": "Hello"}))
    assert json.loads(socket.recv(30))["type"] == "response.created"


def rest_of_response(socket):
    words = []
    while (event := json.loads(socket.recv(30)))["type"] != "response.completed":
        words.append(event.get("delta", ""))
    return "".join(words)


def test_a_websocket_passes_and_its_key_is_not_logged(front):
    target, offer = "/drill/a/responses?key=a-query-key", ["openai-insecure-api-key.a-named-key"]
    with socket_to(front, target, subprotocols=offer) as socket:
        for _ in range(2):
            begin_response(socket)
            assert rest_of_response(socket) == PROSE
        assert socket.ping().wait(30)
    assert socket.close_code == 1000
    eventually(lambda: "GET /drill/a/responses 101" in front.service.log.read_text())
    assert not re.search("a-query-key|a-named-key", front.service.log.read_text())


def test_a_refused_handshake_arrives_as_it_was(front, up):
    up.script(Reply(['{"error": "wrong key"}'], 401, JSON, framing="length"))
    with pytest.raises(InvalidStatus) as refused:
        socket_to(front, "/openai/v1/realtime", additional_headers=TOKEN)
    response = refused.value.response
    assert (response.status_code, response.body) == (401, b'{"error": "wrong key"}')
    assert up.requests[-1].headers["upgrade"] == "websocket"


def test_by_default_nginx_passes_no_websocket(plain):
    with pytest.raises(InvalidStatus):
        socket_to(plain, additional_headers=TOKEN)


def test_other_requests_share_a_connection_and_lose_their_offer_to_upgrade():
    offer = {"connection": "Upgrade, HTTP2-Settings", "upgrade": "h2c", "http2-settings": "AA"}
    with Upstream() as replica:
        replica.script(Reply(["{}"], headers=JSON))
        with nginx(re.sub(r"server \S+:8082.*", "", COMMITTED), replica.url) as front:
            for headers in ({}, offer, {}):
                assert front.post(RELAYED, json=question(), headers=headers).text == "{}"
    assert {request.connection for request in replica.requests} == {1}
    assert not any({"upgrade", "connection"} & set(r.headers) for r in replica.requests)


def test_a_stopping_replica_finishes_its_socket_and_new_ones_go_to_the_other(capfd):
    config, target = COMMITTED.replace("8082 ", "8082 backup "), "/openai/responses?key=a-query-key"
    with (
        running_drill() as drill,
        Service(upstream=drill.url) as leaving,
        Service(upstream=drill.url) as staying,
        nginx(config, leaving.url, staying.url) as front,
        socket_to(front, target, additional_headers={"x-drill-pause": "0.15"}) as old,
    ):
        begin_response(old)
        leaving.process.terminate()
        eventually(lambda: httpx.get(f"{leaving.url}/readyz").is_error)
        with socket_to(front, target) as new:
            begin_response(new)
            assert rest_of_response(new) == PROSE
        assert rest_of_response(old) == PROSE
        with pytest.raises(ConnectionClosed):
            old.recv(30)
        assert (old.close_code, leaving.process.wait(60), drill.stats()["requests"]) == (1012, 0, 2)
        eventually(lambda: re.search(r"(?m) 101 .* 50\d\W+101$", front.service.log.read_text()))
        logs = [log.read_text() for log in front.service.log.parent.glob("*.log")]
    assert "a-query-key" not in "".join([*logs, capfd.readouterr().err])


def test_with_no_replica_to_take_a_handshake_the_client_is_told_to_retry(up):
    with stopping(up) as leaving:
        before = len(up.requests)
        with (
            nginx(re.sub(r"server \S+:8082.*", "", COMMITTED), leaving.url) as front,
            pytest.raises(InvalidStatus) as refused,
        ):
            socket_to(front, "/openai/v1/realtime", additional_headers=TOKEN)
        assert (refused.value.response.status_code, len(up.requests)) == (503, before)


def test_metrics_are_not_passed_on(front):
    assert front.get("/metrics").status_code == 404
