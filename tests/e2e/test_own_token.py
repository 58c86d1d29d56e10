"""With no access token configured, Lastword makes one, and shows it only to its owner."""

import os
import re
import signal
import subprocess
import sys
from contextlib import contextmanager

import httpx
import pytest

from lastword.settings.schema import BUILT_IN_UPSTREAMS
from tests.e2e.conftest import ANSWER, CHAT, question
from tests.e2e.pages import PHONE, button, visit
from tests.support.browser import chromium
from tests.support.service import PATIENCE, Service, eventually
from tests.support.upstream import Reply

LASTWORD = [sys.executable, "-m", "lastword"]
PROTECTED = ["/api/streams", "/api/sessions", "/api/approvals"]


def run(folder, *words, **variables):
    options = {"capture_output": True, "text": True, "timeout": PATIENCE}
    return subprocess.run([*LASTWORD, *words], cwd=folder, env=os.environ | variables, **options)


def statuses(service, token=""):
    headers = {"x-lastword-token": token}
    return {httpx.get(service.url + path, headers=headers).status_code for path in PROTECTED}


def serving(up, *flags, **options):
    return Service("--model=openai/m", *flags, upstream=up.url, is_plain=True, **options)


@contextmanager
def on_a_terminal(up, folder):
    """The link that it prints there."""
    pty = pytest.importorskip("pty")
    flags = [f"--upstream={name}={up.url}" for name in (*BUILT_IN_UPSTREAMS, "local")]
    command = [*LASTWORD, "serve", "--port=0", "--model=local/m", *flags]
    screen, terminal = pty.openpty()
    with (
        open(screen) as lines,  # noqa: PTH123 (it is a descriptor)
        subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL, stderr=terminal) as server,
    ):
        os.close(terminal)
        try:
            yield next(line for line in lines if "status page" in line).split()[-1]
        finally:
            server.terminate()


def test_even_this_machine_needs_it_and_is_told_how_to_get_it(plain):
    refused = httpx.get(f"{plain.url}/api/streams")
    assert (refused.status_code, "`lastword token`" in refused.text) == (401, True)
    wrong = httpx.get(f"{plain.url}/api/streams", headers={"x-lastword-token": "another"})
    assert ["not valid" in reply.text for reply in (refused, wrong)] == [False, True]
    assert httpx.get(f"{plain.url}/api/streams?token={plain.token}").status_code == 401
    signed = {"authorization": f"Bearer {plain.token}"}
    assert httpx.get(f"{plain.url}/api/streams", headers=signed).status_code == 200
    assert "`lastword token`" in plain.stderr
    assert plain.token not in plain.stderr + plain.stdout


@pytest.mark.slow
def test_it_is_kept_beside_the_data_for_its_owner_and_lasts(up, tmp_path):
    flag, file = f"--database={tmp_path}/data/shop.db", tmp_path / "data" / "shop.token"
    with serving(up, flag) as first:
        token = first.token
        assert (file.read_text().strip(), file.stat().st_mode & 0o777) == (token, 0o600)
    file.write_bytes(b"\xef\xbb\xbf%b\r\n" % token.encode())  # as an editor and a backup leave it
    file.chmod(0o644)
    with serving(up, flag) as second:
        assert (statuses(second), statuses(second, token)) == ({401}, {200})
        assert file.stat().st_mode & 0o777 == 0o600


@pytest.mark.slow
@pytest.mark.parametrize("workers", [1, 2])
def test_once_retired_it_opens_nothing_and_still_reaches_no_provider(up, workers):
    up.script(Reply(ANSWER))
    with serving(up, f"--workers={workers}") as service:
        old = service.token
        (service.folder / "lastword.token").unlink()
        service.process.send_signal(signal.SIGHUP)
        eventually(lambda: service.total("reloads_total", result="done") == workers)
        new = run(service.folder, "token").stdout.strip()
        assert [statuses(service, token) for token in (old, new) * 3] == [{401}, {200}] * 3
        names = ("x-api-key", "x-goog-api-key", "x-gateway-key")
        headers = dict.fromkeys(names, old) | {"authorization": f"Bearer {old}"}
        url = f"{service.url}/openai{CHAT}?key={old}&api_key={old}&a=1"
        httpx.post(url, json=question(), headers=headers | {"cookie": f"a=1; t={old}"})
    [sent] = up.requests
    assert old not in f"{sent.target} {sent.headers.raw}"
    assert (sent.target.endswith(b"?a=1"), sent.headers["cookie"]) == (True, "a=1")


@pytest.mark.slow
def test_the_command_follows_the_settings(tmp_path):
    new = run(tmp_path, "token", "--new").stdout.strip()
    assert re.fullmatch(r"lwt_[0-9a-f]{48}", new)
    assert run(tmp_path, "token", LASTWORD_ACCESS_TOKENS=f"{new},{'t' * 20}").stdout == f"{new}\n"
    none = run(tmp_path, "token", "--open-access")
    assert (none.returncode, none.stdout, "open_access" in none.stderr) == (1, "", True)
    assert list(tmp_path.iterdir()) == []
    (tmp_path / "lastword.toml").write_text('upstreams.openai.api_key_env = "NOT_IN_THIS_SHELL"')
    first, second = run(tmp_path, "token"), run(tmp_path, "token")
    assert first.stdout == second.stdout != f"{new}\n"
    assert ("another folder" in first.stderr, second.stderr) == (True, "")


def test_if_it_cannot_be_kept_the_relay_works_and_the_rest_stays_closed(up):
    up.script(Reply(ANSWER))
    service = serving(up)
    (service.folder / "lastword.token").write_text("short")
    with service:
        assert statuses(service) == statuses(service, "short") == {401}
        assert httpx.post(f"{service.url}/openai{CHAT}", json=question()).status_code == 200
        assert "no token can be kept in" in service.stderr


@pytest.mark.parametrize(
    ("variables", "advice"),
    [
        ({"LASTWORD_ACCESS_TOKEN": "t" * 20}, "LASTWORD_ACCESS_TOKENS?"),
        ({"LASTWORD_MOED": "hold"}, "LASTWORD_MODE?"),
        ({"LASTWORD_JWKS_URL": "http://127.0.0.1:9/keys"}, "jwt_issuer"),
    ],
)
def test_settings_that_would_fail_in_silence_stop_the_start(up, variables, advice):
    with pytest.raises(AssertionError, match=re.escape(advice)), serving(up, env=variables):
        pass


def test_a_terminal_gets_a_link_with_the_token_in_its_fragment(up, tmp_path):
    with on_a_terminal(up, tmp_path) as link:
        url = httpx.URL(link)
        assert (url.query, url.fragment) == (b"", f"token={run(tmp_path, 'token').stdout.strip()}")


@pytest.mark.slow
def test_that_link_signs_in_to_every_page_until_sign_out(up, tmp_path):
    up.script(Reply(ANSWER))
    with on_a_terminal(up, tmp_path) as link, chromium() as browser:
        url, _, fragment = link.partition("/#")
        httpx.post(f"{url}/openai{CHAT}", json=question(), timeout=PATIENCE)
        with visit(browser, url, True, f"/#{fragment}", **PHONE) as page:
            page.get_by_text("1 of 1 reply").wait_for()
            assert page.url == f"{url}/"
            assert page.evaluate("document.documentElement.scrollWidth") == 360
            stored = page.context.storage_state()
        assert stored["cookies"] == []

        with visit(browser, url, True, "/chat#token=of-another-site", storage_state=stored) as page:
            page.get_by_label("Message", exact=True).fill("Hi")
            button(page, "Send").click()
            page.get_by_text("Hello").first.wait_for()

            docs = page.context.new_page()
            docs.goto(f"{url}/docs")
            docs.locator('[data-path="/api/sessions"]').click()
            docs.get_by_role("button", name="Try it out").click()
            with docs.expect_response(re.compile("/api/sessions")) as tried:
                docs.get_by_role("button", name="Execute").click()
            assert tried.value.status == 200

            button(page, "Sign out").click()
            page.get_by_role("dialog").get_by_text("lastword token").wait_for()
            page.goto(f"{url}/chat#{fragment}")  # pasted into the open tab
            button(page, "Sign out").wait_for()
