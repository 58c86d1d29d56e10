"""compose.yaml, as Docker Compose itself reads it. No engine is needed, and none is used."""

import json
import os
import re
from importlib import import_module
from pathlib import Path

import pytest
import yaml

from lastword import cli
from lastword.server import FLUSH_SECONDS
from lastword.settings import Settings
from lastword.shutdown import LAST_WORDS_SECONDS
from tests.deploy.processes import output_of
from tests.support.programs import ROOT, require


def read_services(*flags):
    command = [require("docker-compose"), "--env-file", os.devnull, *flags]
    return json.loads(output_of(*command, "config", "--format", "json", cwd=ROOT))["services"]


@pytest.fixture(scope="module")
def services():
    return read_services("--profile", "demo")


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
    [mount] = [m for m in service["volumes"] if Path(path).is_relative_to(m["target"])]
    return Path(mount["source"]) / Path(path).relative_to(mount["target"])


def test_demo_traffic_runs_only_under_its_profile(services):
    assert set(read_services()) == {"lastword", "prometheus", "grafana"}
    assert set(services) == {"lastword", "prometheus", "grafana", "drill", "traffic"}


def test_ports_are_published_on_loopback_only(services):
    ports = [port for service in services.values() for port in service.get("ports", [])]
    assert {port.get("host_ip") for port in ports} == {"127.0.0.1"}


def test_images_are_pinned(services):
    images = [service["image"] for service in services.values() if "build" not in service]
    assert images
    for image in images:
        assert re.search(r":v?\d+\.\d+\.\d+$", image)


def test_mounted_files_exist_and_are_read_only(services):
    mounts = [mount for service in services.values() for mount in service.get("volumes", [])]
    binds = [mount for mount in mounts if mount["type"] == "bind"]
    assert binds
    for mount in binds:
        assert Path(mount["source"]).exists()
        assert mount["read_only"]


def test_replies_in_flight_get_time_to_finish(services):
    seconds = int(services["lastword"]["stop_grace_period"].removesuffix("s"))
    assert seconds > Settings().shutdown_grace + LAST_WORDS_SECONDS + FLUSH_SECONDS


def test_commands_parse_and_point_at_each_other(services, parse):
    parse("lastword")
    assert parse("traffic").proxy == f"http://{address(services, 'lastword')}"
    drill = parse("drill")
    assert drill.host == "0.0.0.0"
    upstreams = services["lastword"]["environment"]["LASTWORD_UPSTREAM"]
    assert upstreams.split() == [f"drill=http://drill:{drill.port}"]


def test_grafana_reads_the_prometheus_that_scrapes_lastword(services):
    config_file = mounted(services["prometheus"], "/etc/prometheus/prometheus.yml")
    config = yaml.safe_load(config_file.read_text())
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
