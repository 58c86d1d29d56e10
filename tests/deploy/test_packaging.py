"""Installed outside the checkout, with only its declared dependencies, Lastword serves."""

import sys
import zipfile

import httpx
import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.deploy.processes import output_of, running
from tests.support.ports import free_port
from tests.support.programs import ROOT, require
from tests.support.upstream import Reply, Upstream, wait_until

pytestmark = pytest.mark.slow

PACKAGES = {"lastword", "lastword_auditor", "lastword_harness"}
ANSWER = b'data: {"choices":[{"index":0,"delta":{"content":"Hi"},"finish_reason":"stop"}]}\n\n'


@pytest.fixture(scope="module")
def uv(installer_environment):
    program = require("uv")
    return lambda *words: output_of(program, *words, cwd=ROOT, env=installer_environment)


@pytest.fixture(scope="module")
def wheel(uv, tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    uv("build", "--python", sys.executable, "--out-dir", folder)  # By way of the sdist.
    [wheel] = folder.glob("*.whl")
    return wheel


@pytest.fixture
def git_url(tmp_path):
    """A repository of the files as they are now, committed or not."""
    repository = tmp_path / "lastword.git"
    output_of(require("git"), "init", "--bare", repository)
    git = [require("git"), f"--git-dir={repository}", f"--work-tree={ROOT}"]
    for setting in ("user.name=test", "user.email=test@example.com", "commit.gpgsign=false"):
        git += ["-c", setting]
    output_of(*git, "add", ".", cwd=ROOT)
    output_of(*git, "commit", "--no-verify", "--message", "Snapshot", cwd=ROOT)
    return f"git+{repository.as_uri()}"


def test_the_wheel_holds_the_three_typed_packages_and_no_other(wheel):
    with zipfile.ZipFile(wheel) as archive:
        names = {name for name in archive.namelist() if ".dist-info/" not in name}
    assert {name.split("/")[0] for name in names} == PACKAGES
    assert {f"{package}/py.typed" for package in PACKAGES} <= names


@pytest.mark.parametrize("folder", ["web/static", "database/migrations"])
def test_the_wheel_holds_the_files_that_nothing_imports(wheel, folder):
    files = [
        path for path in (ROOT / "app/lastword" / folder).rglob("*.*") if path.suffix != ".pyc"
    ]
    assert files
    with zipfile.ZipFile(wheel) as archive:
        assert {file.relative_to(ROOT / "app").as_posix() for file in files} <= {
            *archive.namelist()
        }


@pytest.mark.parametrize("source", ["wheel", "git_url"])
def test_an_install_relays_audits_and_chats(source, request, uv, tmp_path):
    # The lock only chooses versions here, so a new release elsewhere cannot fail this test.
    venv, versions = tmp_path / "venv", tmp_path / "constraints.txt"
    versions.write_text(uv("export", "--frozen", "--no-hashes", "--no-emit-project"))
    uv("venv", "--python", sys.executable, venv)
    uv("pip", "install", "--python", venv, "-c", versions, request.getfixturevalue(source))

    port = free_port()
    url = f"http://127.0.0.1:{port}"
    with Upstream() as provider:
        provider.script(Reply([ANSWER]))
        serve = ["serve", "--port", str(port), "--upstream", f"local={provider.url}"]
        serve += ["--model", "local/small"]
        with running(venv / "bin/lastword", *serve, ready_url=f"{url}/healthz", cwd=tmp_path):
            body = {"model": "small", "messages": [], "stream": True}
            reply = httpx.post(f"{url}/local/v1/chat/completions", json=body, timeout=30)
            assert reply.content == ANSWER
            wait_until(lambda: counted_outcomes(url) == {"completed": 1})

            for path in ("/chat", "/static/chat/main.js"):
                assert httpx.get(url + path).status_code == 200
            body = {"message": "Hello", "stream": False}
            token = output_of(venv / "bin/lastword", "token", cwd=tmp_path).strip()
            asked = {"json": body, "headers": {"x-lastword-token": token}, "timeout": 30}
            assert httpx.post(f"{url}/api/chat", **asked).json()["text"] == "Hi"


def counted_outcomes(url):
    families = text_string_to_metric_families(httpx.get(f"{url}/metrics").text)
    return {
        sample.labels["outcome"]: sample.value
        for family in families
        for sample in family.samples
        if sample.name == "lastword_outcomes_total" and sample.value
    }
