"""When the server's AWS credentials are loaded, and what a slow or broken source costs."""

import asyncio
import subprocess
import sys

import pytest

from lastword.settings import SettingsError, load_settings
from lastword.settings.checks import find_surprises
from lastword.upstream.aws import credentials
from lastword.upstream.aws.credentials import Credentials
from lastword.upstream.aws.failures import SigningError
from tests.support.aws_credentials import CredentialProcess
from tests.support.service import PATIENCE
from tests.support.upstream import eventually


@pytest.fixture
def process(tmp_path, monkeypatch):
    process = CredentialProcess(tmp_path)
    monkeypatch.setenv("AWS_CONFIG_FILE", process.env["AWS_CONFIG_FILE"])
    yield process
    process.order()


async def test_requests_share_one_load_which_outlives_one_that_leaves(process):
    process.order(lifetime=3600, hangs=True)
    source = Credentials(PATIENCE)
    leaving, *staying = (asyncio.create_task(source.get()) for _ in range(20))
    await eventually(lambda: process.runs, PATIENCE)  # so the loop runs while the process does
    leaving.cancel()
    process.order(lifetime=3600)
    keys = [*await asyncio.gather(*staying), await source.get()]
    assert ({key.access_key for key in keys}, process.runs) == ({"ASIA1"}, 1)


async def test_no_request_waits_for_the_refresh_of_a_key_that_is_still_good(process, monkeypatch):
    monkeypatch.setattr(credentials, "RELOAD_SECONDS", 0)
    process.order(lifetime=8 * 60)
    source = Credentials(PATIENCE)
    old, runs = await source.get(), process.runs
    process.order(lifetime=3600, hangs=True)
    assert await source.get() == old
    await eventually(lambda: process.runs > runs, PATIENCE)
    assert await source.get() == old
    process.order(lifetime=3600)
    async with asyncio.timeout(PATIENCE):
        while await source.get() == old:
            await asyncio.sleep(0.01)


async def test_a_failure_is_remembered_for_a_moment(process, monkeypatch):
    monkeypatch.setattr(credentials, "PAUSE_SECONDS", PATIENCE)
    process.order(fails=True)
    source = Credentials(PATIENCE)
    for _ in range(3):
        with pytest.raises(SigningError, match="CredentialRetrievalError"):
            await source.get()
    assert process.runs == 1


async def test_loads_that_hang_are_left_behind_up_to_a_limit(process, monkeypatch):
    monkeypatch.setattr(credentials, "PAUSE_SECONDS", 0)
    process.order(hangs=True)
    source = Credentials(0.05)
    for _ in range(credentials.MAX_THREADS + 3):
        with pytest.raises(SigningError, match="longer than connect_timeout"):
            await source.get()
    await eventually(lambda: process.runs >= credentials.MAX_THREADS, PATIENCE)
    assert process.runs == credentials.MAX_THREADS


def settings_with(tmp_path, lines, **environ):
    path = tmp_path / "lastword.toml"
    path.write_text(f'[upstreams.bedrock]\nbase_url = "http://127.0.0.1:1"\n{lines}')
    return load_settings({"config": path}, environ)


@pytest.mark.parametrize(
    ("lines", "words"),
    [
        ('aws_region = "US East"', "expected a region such as us-east-1"),
        ('aws_region = "us-east-1"\napi_key_env = "KEY"', "expected no api_key_env"),
        ('aws_region = "us-gov-west-1"\nlend_key = true', "expected models too"),
    ],
)
def test_mistakes_in_the_settings(tmp_path, lines, words):
    with pytest.raises(SettingsError, match=words):
        settings_with(tmp_path, lines, KEY="k")


def test_a_region_that_signs_for_nobody_is_a_surprise(tmp_path):
    [warning] = find_surprises(settings_with(tmp_path, 'aws_region = "us-east-1"'), {})
    assert "unless you set lend_key" in warning


def test_clients_are_given_an_address_with_no_version(tmp_path):
    assert settings_with(tmp_path, 'aws_region = "us-east-1"').base_path("bedrock") == "/bedrock"


def test_the_missing_extra_is_named(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "botocore", None)
    with pytest.raises(SettingsError, match=r"bedrock.aws_region: .*lastword\[aws\]"):
        settings_with(tmp_path, 'aws_region = "us-east-1"')


@pytest.mark.slow
def test_botocore_is_not_imported_without_a_region(tmp_path):
    code = (
        "import sys, lastword.process.application, lastword.settings as s;"
        "lastword.process.application.create_app(s.Settings(stream_log=False, open_access=True));"
        "print('botocore' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path).strip() == b"False"
