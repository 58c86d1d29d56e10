"""`lastword demo`, run as a user runs it."""

import os
import re
import signal
import subprocess
import sys
import time
from collections import Counter
from contextlib import contextmanager, suppress

import httpx
import pytest

from lastword.cli import main
from lastword.cli.demo.traffic import TOUR
from lastword.drill.answers import PROSE
from lastword.drill.faults import OUTCOMES
from tests.support.drill import drill_request, running_drill

pytestmark = pytest.mark.skipif(os.name != "posix", reason="needs process groups")


@contextmanager
def running_demo(*flags, **options):
    """The demo in a process group of its own, which then holds whatever it starts."""
    with subprocess.Popen(
        [sys.executable, "-m", "lastword", "demo", *flags],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
        **options,
    ) as demo:
        try:
            yield demo
        finally:
            with suppress(ProcessLookupError):
                os.killpg(demo.pid, signal.SIGKILL)


def assert_ends_cleanly(demo, code):
    output, errors = demo.communicate(timeout=120)
    assert (demo.returncode, errors) == (code, "")
    with pytest.raises(ProcessLookupError):
        os.killpg(demo.pid, 0)
    return output


def line_with(text, lines):
    return next(line for line in lines if text in line)


def test_it_shows_every_verdict_and_ends_whatever_the_users_settings(tmp_path):
    (tmp_path / "lastword.toml").write_text("not TOML")
    settings = {"LASTWORD_MODE": "nonsense", "http_proxy": "nonsense://"}
    with running_demo(cwd=tmp_path, env=os.environ | settings) as demo:
        output = assert_ends_cleanly(demo, 0)

    expected = ["tool_use" if call.tool else OUTCOMES[call.fault] for call in TOUR]
    assert re.findall(r"^  \S+ .* \d{3}\b.* (\w+)$", output, re.MULTILINE) == expected
    counted = re.findall(r"^  (\w+) +(\d+)$", output, re.MULTILINE)
    assert {outcome: int(count) for outcome, count in counted} == Counter(expected)
    assert "8 of 18 replies were the provider's failure" in output
    assert f"{PROSE}\n  attempt 1: transport_closed\n  attempt 2: completed, by replay\n" in output
    assert re.search("--keep-running .* chat page", output)


@pytest.mark.parametrize(
    ("kill", "number"),
    [(os.kill, signal.SIGTERM), (os.killpg, signal.SIGINT)],
    ids=["SIGTERM", "Ctrl-C"],
)
@pytest.mark.slow
def test_a_signal_leaves_no_process_behind(kill, number):
    with running_demo() as demo:
        line_with("completed", demo.stdout)
        kill(demo.pid, number)
        assert_ends_cleanly(demo, 128 + number)


@pytest.mark.slow
def test_kept_running_it_shows_a_users_own_request():
    with running_demo("--keep-running") as demo:
        url = line_with("Running until", demo.stdout).split()[-1].removesuffix("/metrics")
        request = drill_request(f"{url}/openai", "openai-chat", model="fault-cut")
        with pytest.raises(httpx.RemoteProtocolError):
            httpx.request(**request, trust_env=False, timeout=30)
        assert httpx.get(f"{url}/api/streams", trust_env=False).status_code == 200  # with no token
        assert line_with("your own request", demo.stdout).split()[-1] == "transport_closed"
        demo.terminate()
        assert_ends_cleanly(demo, 128 + signal.SIGTERM)


@pytest.mark.slow
def test_kept_running_it_has_a_chat_page_with_agents_that_need_no_key(tmp_path):
    with running_demo("--keep-running", cwd=tmp_path) as demo:
        status = line_with("The status page is at", demo.stdout).split()[-1]
        assert "<title>Status" in httpx.get(status, trust_env=False, timeout=30).text
        page = line_with("The chat page is at", demo.stdout).split()[-1]
        with httpx.Client(base_url=page.removesuffix("/chat"), trust_env=False, timeout=30) as site:
            assert "<title>Chat" in site.get(page).text

            def turn(agent, **ask):
                body = {"sessionId": agent, "stream": False, **(ask or {"message": "Hello"})}
                return site.post("/api/chat", params={"agent": agent}, json=body).json()

            answer = turn("default")
            assert answer["outcome"] == "completed"
            assert "shipped" in answer["events"][-1]["output"]
            asked = turn("needs-approval")["events"][-1]
            answer = turn("needs-approval", approval={"id": asked["id"], "approved": True})
            assert "1042 is refunded" in answer["events"][-1]["output"]
            assert "surface" in [event["type"] for event in turn("surface")["events"]]
            assert turn("token-limit")["outcome"] == "incomplete"
            assert turn("cut-stream")["outcome"] == "transport_closed"
        demo.terminate()
        assert_ends_cleanly(demo, 128 + signal.SIGTERM)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.slow
def test_it_feeds_a_running_proxy_and_outlives_it():
    # A drill answers under any prefix, so it can stand where the proxy would.
    with running_drill() as drill, running_demo("--proxy", drill.url) as demo:
        assert "sending traffic" in demo.stderr.readline()
        while (stats := drill.stats())["requests"] < 3:
            assert demo.poll() is None
            time.sleep(0.1)
        assert stats["rejected"] == 0
        drill.process.kill()
        assert "will keep trying" in demo.stderr.readline()
        demo.terminate()
        assert_ends_cleanly(demo, 128 + signal.SIGTERM)


def test_a_proxy_url_without_a_scheme_is_refused(capsys):
    with pytest.raises(SystemExit, match="2"):
        main(["demo", "--proxy", "localhost:8080"])
    assert "expected a URL such as" in capsys.readouterr().err
