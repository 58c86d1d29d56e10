"""SIGHUP: new requests get the new settings, and nothing under way notices."""

import os
import signal
import sys
import threading
from contextlib import ExitStack, contextmanager
from datetime import UTC, datetime
from pathlib import Path

import httpx
import pytest

from lastword.cli.preflight import check
from lastword.settings import load_settings
from lastword.settings.restart import NEED_A_RESTART
from tests.e2e.conftest import ANSWER, DONE, STOP, chunk, reply_on, unique, wire
from tests.e2e.hosted import COMPLETED, Client, calls_with, ending, held, of, says
from tests.support.programs import ROOT
from tests.support.service import Service, eventually
from tests.support.tls import Authority
from tests.support.upstream import Reply

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="uses SIGHUP and /proc")

OLD, NEW = "old-token-" + "o" * 16, "new-token-" + "n" * 16
SCRAPERS = "the-scrapers-token"
CONFIG = """
access_tokens_file = "tokens"
{top}
[upstreams.local]
base_url = "{url}"
api_key_file = "key"
lend_key = true
models = ["m"]
public = true

[agents.default]
model = "local/m"
prompt = {{ file = "prompt" }}
tools = ["tools.py:look"]
{rest}
"""
SHOP = [sys.executable, f"{ROOT}/tests/harness/mcp_shop.py"]
MCP = f'mcp = [{{ command = {SHOP}, only = ["pid"] }}]'


class Reloadable:
    def __init__(self, folder, up):
        self.folder, self.up, self.workers = folder, up, 1
        self.write(tokens=OLD, key="key-1\n", prompt="Old.")
        (folder / "tools.py").write_text("def look() -> str: return 'x'")
        self.configure()

    def write(self, **files):
        if files.get("tokens", "").strip():
            files["tokens"] += f"\n{SCRAPERS}"
        for name, text in files.items():
            (self.folder / name).write_text(text)

    def configure(self, top="", rest=""):
        (self.folder / "site.toml").write_text(CONFIG.format(url=self.up.url, top=top, rest=rest))

    @contextmanager
    def serve(self, workers=1, **options):
        flags = "--config", self.folder / "site.toml", "--workers", workers
        with Service(*flags, upstream=self.up.url, **options) as self.service:
            self.workers, self.service.metrics_token = workers, SCRAPERS
            eventually(lambda: len(self.listening()) == workers)
            yield self.service

    def children(self, pid=None):
        tasks = Path(f"/proc/{pid or self.service.process.pid}/task").glob("*/children")
        return [int(child) for task in tasks for child in task.read_text().split()]

    def listening(self):
        """The workers that have taken SIGHUP."""
        pids = [self.service.process.pid] if self.workers == 1 else self.children()
        status = {pid: Path(f"/proc/{pid}/status").read_text() for pid in pids}
        return [pid for pid in pids if int(status[pid].split("SigCgt:")[1].split()[0], 16) & 1]

    def reload(self, result="done"):
        wanted = self.service.total("reloads_total", result=result) + self.workers
        self.service.process.send_signal(signal.SIGHUP)
        eventually(lambda: self.service.total("reloads_total", result=result) == wanted)

    def client(self, token):
        return Client(self.service, headers={"authorization": f"Bearer {token}"})

    def relay(self, token, upstream="local"):
        with self.client(token) as client:
            body = {"model": "m", "stream": True}
            return client.post(f"/{upstream}/v1/chat/completions", json=body).status_code


@pytest.fixture
def site(tmp_path, up):
    up.script(Reply(ANSWER))
    return Reloadable(tmp_path, up)


def key_and_prompt(up):
    sent = up.requests[-1]
    return sent.headers["authorization"], sent.json()["messages"][0]["content"]


@pytest.mark.parametrize("workers", [1, pytest.param(2, marks=pytest.mark.slow)])
def test_keys_tokens_agents_and_upstreams_change_and_bad_ones_are_refused(site, up, workers):
    with site.serve(workers) as service, site.client(OLD) as before, site.client(NEW) as after:
        gate = threading.Event()
        up.script(Reply([gate, *calls_with("look").chunks]), says("Hi."))
        running = before.begin("s", message="x")
        eventually(lambda: up.requests)

        site.write(tokens=f"{NEW}\r\n", key="key-2", prompt="New.")
        site.configure("max_models = 7", f'[upstreams.added]\nbase_url = "{up.url}"\npublic = true')
        os.utime(site.folder / "tools.py", (0, 0))
        site.reload()
        gate.set()
        assert ending(running.rest()) == COMPLETED
        assert key_and_prompt(up) == ("Bearer key-1", "Old.")
        assert {site.relay(OLD) for _ in range(4)} == {200}  # as a key of its own
        assert up.requests[-1].headers["authorization"] == f"Bearer {OLD}"
        assert {before.ask("s", message="x").status_code for _ in range(4)} == {401}
        assert ending(after.turn("s", message="y")) == COMPLETED
        assert key_and_prompt(up) == ("Bearer key-2", "New.")
        assert site.relay("own", "added") == 200
        assert service.samples("streams_in_flight", upstream="added")
        assert f"need a restart: max_models, {site.folder}/tools.py" in service.stderr

        for mistake, told in [
            (lambda: site.configure("mode = 'gaurd'"), "mode: expected"),
            (lambda: site.configure(rest='output = "tools.py:New"'), "new code needs a restart"),
            (lambda: (site.configure(), site.write(tokens="\n")), "tokens: it is empty"),
        ]:
            mistake()
            site.reload("refused")
            eventually(lambda told=told: told in service.stderr)
        assert (site.relay(NEW), up.requests[-1].headers["authorization"]) == (200, "Bearer key-2")


@pytest.mark.slow
def test_a_worker_that_starts_later_has_the_last_good_settings(site, up):
    with site.serve(2), site.client(OLD) as before:
        site.write(tokens=NEW)
        site.reload()
        site.configure("mode = 'gaurd'")
        site.reload("refused")
        doomed = site.listening()
        for pid in doomed:
            os.kill(pid, signal.SIGKILL)
        assert before.get("/api/sessions").status_code == 401
        assert site.relay(NEW) == 200


@pytest.mark.slow
@pytest.mark.parametrize("workers", [1, 2])
def test_a_signal_during_the_start_waits_for_it(site, workers):
    """Every process imports the tools as it starts, after the token was read."""
    (site.folder / "tools.py").write_text(f"""
import os, pathlib, signal
pathlib.Path(__file__).with_name("tokens").write_text("{NEW} {SCRAPERS}")
os.kill(os.getpid(), signal.SIGHUP)
def look() -> str: return "x"
""")
    with site.serve(workers) as service, site.client(NEW) as after:
        eventually(lambda: service.total("reloads_total", result="done") >= workers)
        assert after.get("/api/sessions").status_code == 200


@pytest.mark.slow
@pytest.mark.parametrize("workers", [1, 2])
def test_signals_during_a_shutdown_break_no_stream_and_no_exit(site, up, workers):
    reply, gate = held()
    up.script(reply)
    with site.serve(workers) as service, site.client(OLD) as chat:
        body = {"model": "m", "stream": True}
        with chat.stream("POST", "/local/v1/chat/completions", json=body) as stream:
            service.process.terminate()
            service.process.send_signal(signal.SIGHUP)
            gate.set()
            assert stream.read().endswith(DONE)
        eventually(
            lambda: service.process.send_signal(signal.SIGHUP) or service.process.poll() == 0
        )


@pytest.mark.slow
def test_a_reload_adds_the_first_agent_and_turns_captures_on(up):
    with Service(upstream=up.url, config="", env={"OPENAI_API_KEY": "key"}) as service:
        settings = 'mode = "observe"\r\ncapture = "failures"\r\nmodel = "openai/m"\r\n'
        (service.folder / "lastword.toml").write_text(settings, "utf-16")  # as Notepad may save it
        service.process.send_signal(signal.SIGHUP)
        eventually(lambda: service.total("reloads_total", result="done"))
        up.script(Reply([chunk("Cut")]))
        with Client(service) as chat:
            cut = chat.post("/openai/v1/chat/completions", json={"model": "m", "stream": True})
            assert "Cut" in chat.get(f"/api/streams/{service.record(cut)['id']}/capture").text
            assert chat.get("/api/sessions").status_code == 200


@pytest.mark.slow
def test_a_settings_file_that_has_gone_is_not_taken_for_an_empty_one(up):
    with Service(upstream=up.url, config='mode = "guard"') as service:
        (service.folder / "lastword.toml").unlink()
        service.process.send_signal(signal.SIGHUP)
        eventually(lambda: service.total("reloads_total", result="refused"))


@pytest.mark.slow
def test_a_new_certificate_is_served(site):
    with site.serve(tls=Authority()) as service:
        (renewed := Authority()).issue(service.folder)
        with pytest.raises(httpx.ConnectError, match="CERTIFICATE_VERIFY_FAILED"):
            httpx.get(f"{service.url}/healthz", verify=renewed.client_context())
        site.reload()  # on a connection that was open before
        assert httpx.get(f"{service.url}/healthz", verify=renewed.client_context()).is_success


@pytest.mark.slow
def test_an_mcp_server_outlives_a_reload_for_the_turn_that_has_it(site, up):
    site.configure(rest=MCP)
    with site.serve(), site.client(OLD) as chat:
        gate = threading.Event()
        up.script(calls_with("pid"), Reply([gate, *calls_with("pid").chunks]), says("Hi."))
        running = chat.begin("s", message="x")
        eventually(lambda: len(up.requests) == 2)
        site.reload()
        gate.set()
        first, second = map(int, of(running.rest(), "tool_result", "output"))
        assert first == second
        eventually(lambda: first not in site.children())


@pytest.mark.slow
def test_no_stream_and_no_earlier_turn_keeps_a_later_mcp_server_alive(site, up):
    site.configure(rest=MCP)
    with site.serve(), site.client(OLD) as chat, ExitStack() as open_streams:
        reply, gate = held()
        up.script(reply)
        running = chat.begin("s", message="x").until("text")
        (first,) = site.children()
        body, streams = {"model": "m", "stream": True}, []
        for _ in range(2):
            site.reload()
            up.script(reply, says("Hi."))
            asked = chat.stream("POST", "/local/v1/chat/completions", json=body)
            streams.append(open_streams.enter_context(asked))
            assert ending(chat.turn(unique(), message="x")) == COMPLETED
        site.reload()
        eventually(lambda: site.children() == [first], 20)
        gate.set()
        assert ending(running.rest()) == COMPLETED
        assert all(stream.read().endswith(DONE) for stream in streams)


def test_a_certificate_out_of_its_time_is_warned_of(site):
    with site.serve(tls=Authority()) as service:
        assert "certificate" not in service.stderr
        for words, years in (("has expired", (2020, 2021)), ("is not yet valid", (2090, 2091))):
            start, end = (datetime(year, 1, 1, tzinfo=UTC) for year in years)
            variables = Authority().issue(service.folder, not_before=start, not_after=end)
            site.reload()
            eventually(lambda words=words: f"certificate {words}" in service.stderr, 10)
        flags = {name.removeprefix("LASTWORD_").lower(): v for name, v in variables.items()}
        assert "is not yet valid" in str(check(load_settings(flags, {})))  # as at the start


@pytest.mark.slow
def test_100_reloads_under_50_streams_and_turns_break_none_and_leak_nothing(site, up):
    with site.serve() as service, site.client(OLD) as chat, ExitStack() as open_streams:
        process = Path(f"/proc/{service.process.pid}")

        def held_now():
            kilobytes = int((process / "status").read_text().split("VmRSS:")[1].split()[0])
            return len(list((process / "fd").iterdir())), kilobytes

        def churn(reloads):
            reply, gate = held()
            up.script(reply)
            streams, turns = [], []
            for n in range(reloads):
                if n % 2 == 0:
                    body = {"model": "m", "stream": True}
                    asked = chat.stream("POST", "/local/v1/chat/completions", json=body)
                    streams.append(open_streams.enter_context(asked))
                    turns.append(chat.begin(unique(), message="x").until("text"))
                site.write(key=f"key-{unique()}")
                site.reload()
            gate.set()
            whole = b"".join([chunk("One "), chunk("two."), STOP, DONE])
            assert {stream.read() for stream in streams} == {whole}
            assert {ending(turn.rest()) for turn in turns} == {COMPLETED}

        churn(100)  # which also fills the pools of threads and of the database's connections
        idle = eventually(lambda: not service.total("streams_in_flight") and held_now())
        eventually(lambda: not sockets_to(service, up))
        churn(100)
        eventually(lambda: not sockets_to(service, up))
        descriptors, kilobytes = held_now()
        assert descriptors <= idle[0] + 8
        assert kilobytes <= idle[1] + 10_000


def sockets_to(service, up):
    """Those of the service's that lead to the provider."""
    folder = Path(f"/proc/{service.process.pid}")
    port = f":{int(up.url.rpartition(':')[2]):04X}"
    rows = map(str.split, (folder / "net" / "tcp").read_text().splitlines())
    return [row for row in rows if row[2].endswith(port) and row[3] == "01"]


def test_the_manual_names_all_that_needs_a_restart():
    manual = (ROOT / "docs" / "reload.md").read_text()
    assert [name for name in NEED_A_RESTART if f"`{name}`" not in manual] == []


def test_what_a_load_balancer_needs(up):
    up.script(Reply(ANSWER))
    with Service(upstream=up.url, config="idle_connection_timeout = 1") as service:
        for path in ("/healthz", "/readyz"):
            reply = httpx.head(service.url + path)
            assert (reply.status_code, reply.headers["date"].endswith("GMT")) == (200, True)
        assert "date" in httpx.get(f"{service.url}/nowhere/v1").headers
        httpx.post(f"{service.url}/openai/v1/chat/completions", headers={"via": "1.1 edge"})
        assert up.requests[-1].headers["via"].endswith("1.1 lastword")
        with wire(service, "GET /healthz", []) as sock:
            with reply_on(sock) as reply:
                reply.read()
            assert sock.recv(1) == b""  # long before the default, which would outlast its timeout
