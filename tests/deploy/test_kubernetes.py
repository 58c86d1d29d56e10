"""The Kubernetes base, as `kubectl kustomize` builds it. No cluster is asked."""

import re
import shutil
import subprocess
import textwrap
import tomllib

import httpx
import pytest
import yaml

from lastword.database.connection import MIGRATION_SECONDS
from lastword.process.server import FLUSH_SECONDS
from lastword.runtime.shutdown import LAST_WORDS_SECONDS, SINKS_SECONDS
from lastword.settings import SettingsError, load_settings
from tests.e2e.conftest import ANSWER
from tests.support import programs
from tests.support.service import Service
from tests.support.upstream import Reply, Upstream

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    """By kind, through the manual's own overlay."""
    folder = tmp_path_factory.mktemp("checkout")
    shutil.copytree(programs.ROOT / "deploy", folder / "deploy")
    manual = (programs.ROOT / "docs" / "kubernetes.md").read_text()
    (folder / "mine").mkdir()
    overlay = textwrap.dedent(re.search(r"```yaml\n(.*?) *```", manual, re.DOTALL)[1])
    (folder / "mine" / "kustomization.yaml").write_text(overlay)
    command = [programs.require("kubectl"), "kustomize", folder / "mine"]
    text = subprocess.check_output(command, env={})
    return {resource["kind"]: resource for resource in yaml.safe_load_all(text)}


@pytest.fixture
def pod(built):
    return built["Deployment"]["spec"]["template"]["spec"]


def test_the_parts_name_each_other(built, pod):
    labels = built["Deployment"]["spec"]["template"]["metadata"]["labels"]
    assert labels == built["Service"]["spec"]["selector"]
    assert labels == built["PodDisruptionBudget"]["spec"]["selector"]["matchLabels"]
    (container,) = pod["containers"]
    assert container["image"] == "registry.example.com/lastword:1"
    volumes = {volume["name"]: volume for volume in pod["volumes"]}
    assert volumes.keys() == {mount["name"] for mount in container["volumeMounts"]}
    assert volumes["settings"]["configMap"]["name"] == built["ConfigMap"]["metadata"]["name"]


def test_the_probes_and_the_grace_period_fit_the_start_and_the_shutdown(built, pod):
    settings = tomllib.loads(built["ConfigMap"]["data"]["lastword.toml"])
    delay, closing = settings["shutdown_delay"], LAST_WORDS_SECONDS + FLUSH_SECONDS + SINKS_SECONDS
    assert delay + settings["shutdown_grace"] + closing < pod["terminationGracePeriodSeconds"]

    def seconds_to_fail(name):
        probe = pod["containers"][0][name]
        return probe["periodSeconds"] * probe["failureThreshold"]

    assert seconds_to_fail("readinessProbe") < delay
    assert seconds_to_fail("startupProbe") > MIGRATION_SECONDS


def test_the_pods_share_their_sessions_and_start_on_nothing_less(built, pod, tmp_path, postgres):
    (container,) = pod["containers"]
    mounts = {
        mount["name"]: tmp_path / mount["mountPath"][1:] for mount in container["volumeMounts"]
    }
    for folder in mounts.values():
        folder.mkdir(parents=True)
    settings = built["ConfigMap"]["data"]["lastword.toml"].replace('= "/', f'= "{tmp_path}/')
    (mounts["settings"] / "lastword.toml").write_text(settings)
    (mounts["secrets"] / "access-tokens").write_text(token := "t" * 32)
    command, flag, path = container["args"]
    assert command == "serve"
    with pytest.raises(SettingsError, match="database-url"):
        load_settings({"config": f"{tmp_path}{path}"}, {})

    (mounts["secrets"] / "database-url").write_text(postgres.new_database())
    env, signed = {"LASTWORD_SHUTDOWN_DELAY": "0"}, {"x-lastword-token": token}
    with Upstream() as up:
        up.script(Reply(ANSWER))
        flags = flag, f"{tmp_path}{path}", "--model=openai/m"
        with Service(*flags, upstream=up.url, env=env, is_plain=True) as first:
            for name in ("startupProbe", "readinessProbe", "livenessProbe"):
                url = first.url + container[name]["httpGet"]["path"]
                assert httpx.get(url, headers={"host": "10.1.2.3:8080"}).status_code == 200
            assert httpx.get(f"{first.url}/api/streams").status_code == 401
            httpx.post(f"{first.url}/api/chat", json={"message": "Hi"}, headers=signed)
        assert list(mounts["data"].iterdir()) == []
        with Service(*flags, upstream=up.url, env=env, is_plain=True) as second:
            listed = httpx.get(f"{second.url}/api/sessions", headers=signed).json()
    assert len(listed["sessions"]) == 1
    assert [file.name for file in mounts["settings"].iterdir()] == ["lastword.toml"]
