"""compose.yaml, as Docker Compose itself reads it. No engine is needed, and none is used."""

import json
import os
import re
import shutil
from importlib import import_module
from pathlib import Path

import httpx
import pytest
import yaml
from sqlalchemy import make_url

from lastword import cli
from lastword.process.server import FLUSH_SECONDS
from lastword.runtime.shutdown import LAST_WORDS_SECONDS, SINKS_SECONDS
from lastword.settings import Settings
from lastword.settings.schema import BUILT_IN_UPSTREAMS
from lastword.settings.sources import load_settings
from tests.deploy.processes import output_of, running
from tests.support.drill import drill_request, running_drill
from tests.support.ports import free_port
from tests.support.programs import ROOT, require
from tests.support.service import Service, eventually
from tests.support.upstream import Upstream

pytestmark = pytest.mark.slow

TOKENS = {"LASTWORD_ACCESS_TOKENS": "0123456789+/abcdef=, the-second-token-0123"}


def read_services(*flags, **variables):
    env = {key: os.environ[key] for key in ("PATH", "HOME") if key in os.environ} | variables
    command = [require("docker-compose"), "--env-file", os.devnull, *flags]
    return json.loads(output_of(*command, "config", "--format", "json", cwd=ROOT, env=env))[
        "services"
    ]


@pytest.fixture(scope="module")
def services():
    return read_services("--profile", "*")


def environment(services):
    return {k: v for k, v in services["lastword"]["environment"].items() if v is not None}


def settings_of(services):
    config = mounted(services["lastword"], "/data/lastword.toml")
    return load_settings({"config": config}, environment(services))


@pytest.fixture
def parse(services, monkeypatch):
    """Give a service's command to the real command line, and stop short of running it."""

    def parse(name):
        words, parsed = services[name]["command"], []
        module = import_module(f"lastword.cli.{words[0]}")
        monkeypatch.setattr(module, "run", lambda args: parsed.append(args) or 0)
        cli.main(words)
        return parsed[0]

    return parse


def address(services, name):
    return f"{name}:{services[name]['ports'][0]['target']}"


def mounted(service, path):
    """The file of the checkout that a container sees at this path."""
    binds = [mount for mount in service["volumes"] if mount["type"] == "bind"]
    [mount] = [mount for mount in binds if Path(path).is_relative_to(mount["target"])]
    return Path(mount["source"]) / Path(path).relative_to(mount["target"])


def test_the_demo_and_postgresql_run_only_under_their_profiles():
    always = {"lastword", "prometheus", "grafana"}
    assert set(read_services()) == always
    assert set(read_services("--profile", "demo")) == always | {"drill", "traffic"}
    assert set(read_services("--profile", "postgres")) == always | {"postgres"}


def test_a_password_selects_postgresql(services):
    assert not environment(services)["LASTWORD_DATABASE"]
    password = "p@ss/word #1"
    chosen = read_services("--profile", "postgres", LASTWORD_POSTGRES_PASSWORD=password)
    postgres, url = chosen["postgres"], make_url(settings_of(chosen).database.get_secret_value())
    given = postgres["environment"]
    assert (url.host, url.username) == ("postgres", given["POSTGRES_USER"])
    assert url.database == given["POSTGRES_DB"]
    assert environment(chosen)["PGPASSWORD"] == given["POSTGRES_PASSWORD"] == password
    assert chosen["lastword"]["depends_on"]["postgres"]["condition"] == "service_healthy"
    assert "pg_isready" in postgres["healthcheck"]["test"]
    assert [mount["type"] for mount in postgres["volumes"]] == ["volume"]
    assert "ports" not in postgres


def test_keys_and_settings_are_passed_on_only_if_set(services):
    given = {f"{name.upper()}_API_KEY": f"key-of-{name}" for name in BUILT_IN_UPSTREAMS} | {
        "LASTWORD_ACCESS_TOKENS": "0123456789abcdef",
        "LASTWORD_MODEL": "local/small",
        "LASTWORD_UPSTREAM": "local=http://127.0.0.1:8081",
        "LASTWORD_DATABASE": "postgresql://me@127.0.0.1/mine",
    }
    assert not any(map(environment(services).get, given))
    chosen = read_services(**given)
    assert given.items() <= environment(chosen).items()
    assert {"local", "drill"} <= set(settings_of(chosen).upstreams)


@pytest.mark.parametrize("tokens", [{}, TOKENS], ids=["default", "with tokens"])
def test_its_settings_rescue_demo_traffic_and_keep_neighbours_out(tokens):
    services = read_services(LASTWORD_MODEL="drill/demo-small", **tokens)
    config = mounted(services["lastword"], "/data/lastword.toml").read_text()
    with running_drill() as drill:
        config = config.replace("http://drill:8090", drill.url)
        env = environment(services)
        with Service(upstream=drill.url, config=config, env=env, is_plain=True) as lastword:
            call = drill_request(f"{lastword.url}/drill", "gemini", fault="unavailable")
            assert lastword.record(httpx.request(**call))["rescued"]
            chat = {"url": f"{lastword.url}/api/chat", "json": {"message": "Hi"}}
            assert httpx.post(**chat).status_code == 401
            assert httpx.post(**chat, headers={"x-lastword-token": lastword.token}).is_success
            eventually(lambda: lastword.total("turns_total", outcome="completed"))


def script_of(service):
    """Compose's own output still has its escapes."""
    shell, flags, script = service["entrypoint"]
    return shell, flags, script.replace("$$", "$")


@pytest.mark.parametrize("tokens", [{}, TOKENS], ids=["default", "with tokens"])
def test_prometheus_gets_the_metrics(tmp_path, tokens):
    services, address = read_services(**tokens), f"127.0.0.1:{free_port()}"
    *shell, script = script_of(services["prometheus"])
    script = script.replace("=/prometheus", f"=data --web.listen-address={address}")
    script = script.replace("/tmp", ".").replace("/etc/prometheus", "mounted")
    shutil.copytree(mounted(services["prometheus"], "/etc/prometheus"), tmp_path / "mounted")
    env = {k: v for k, v in services["prometheus"]["environment"].items() if v}
    env["PATH"] = f"{Path(require('prometheus')).parent}:{os.defpath}"
    with Upstream() as up, Service(upstream=up.url, env=tokens, is_plain=True) as lastword:
        config = tmp_path / "mounted" / "prometheus.yml"
        aimed = config.read_text().replace("lastword:8080", lastword.url.removeprefix("http://"))
        config.write_text(aimed.replace("15s", "1s"))
        with running(*shell, script, ready_url=f"http://{address}/-/ready", cwd=tmp_path, env=env):
            url = f"http://{address}/api/v1/query?query=up"
            [up] = eventually(lambda: httpx.get(url).json()["data"]["result"])
    assert up["value"][1] == "1"


def test_grafanas_admin_has_the_given_password_or_one_that_nobody_knows():
    def password(**variables):
        grafana = read_services(**variables)["grafana"]
        *shell, script = script_of(grafana)
        script = script.replace("/run.sh", "printenv GF_SECURITY_ADMIN_PASSWORD")
        env = {name: value for name, value in grafana["environment"].items() if value}
        return output_of(*shell, script, env=env | {"PATH": os.defpath}).strip()

    assert password(GRAFANA_ADMIN_PASSWORD="p@ss word") == "p@ss word"
    first, second = password(), password(GRAFANA_ADMIN_PASSWORD="")
    assert first != second and min(len(first), len(second)) >= 32


def test_ports_are_published_on_loopback_only(services):
    ports = [port for service in services.values() for port in service.get("ports", [])]
    assert {port.get("host_ip") for port in ports} == {"127.0.0.1"}


def test_images_are_pinned(services):
    images = [service["image"] for service in services.values() if "build" not in service]
    assert images
    for image in images:
        assert re.search(
            r":v?\d+\.\d+\.\d+$|^postgres:\d+\.\d+-", image
        )  # its versions have two parts


def test_mounted_files_exist_and_are_read_only(services):
    mounts = [mount for service in services.values() for mount in service.get("volumes", [])]
    binds = [mount for mount in mounts if mount["type"] == "bind"]
    assert binds
    for mount in binds:
        assert Path(mount["source"]).exists()
        assert mount["read_only"]


def test_replies_in_flight_get_time_to_finish(services):
    seconds = int(services["lastword"]["stop_grace_period"].removesuffix("s"))
    assert seconds > Settings().shutdown_grace + LAST_WORDS_SECONDS + FLUSH_SECONDS + SINKS_SECONDS


def test_commands_parse_and_point_at_each_other(services, parse):
    parse("lastword")
    assert parse("traffic").proxy == f"http://{address(services, 'lastword')}"
    drill = parse("drill")
    assert drill.host == "0.0.0.0"
    for name in ("drill", "drill-spare"):
        assert settings_of(services).upstreams[name].base_url == f"http://drill:{drill.port}"


def test_grafana_reads_the_prometheus_that_scrapes_lastword(services):
    config_file = mounted(services["prometheus"], "/etc/prometheus/prometheus.yml")
    config = yaml.safe_load(config_file.read_text())
    assert [(config_file.parent / name).exists() for name in config["rule_files"]] == [True]
    [job] = config["scrape_configs"]
    assert job["static_configs"] == [{"targets": [address(services, "lastword")]}]

    [source_file] = mounted(services["grafana"], "/etc/grafana/provisioning/datasources").iterdir()
    [source] = yaml.safe_load(source_file.read_text())["datasources"]
    assert source["url"] == f"http://{address(services, 'prometheus')}"
    assert source["jsonData"]["timeInterval"] == config["global"]["scrape_interval"]


def test_grafana_opens_on_a_provisioned_dashboard(services):
    grafana = services["grafana"]
    [provider_file] = mounted(grafana, "/etc/grafana/provisioning/dashboards").iterdir()
    [provider] = yaml.safe_load(provider_file.read_text())["providers"]
    home = mounted(grafana, grafana["environment"]["GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH"])
    assert home in mounted(grafana, provider["options"]["path"]).iterdir()
