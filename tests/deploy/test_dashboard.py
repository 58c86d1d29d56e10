"""The dashboard's queries, asked of a real Prometheus that scrapes a real Lastword."""

import asyncio
import json
import re
import sys
import time
from contextlib import ExitStack
from string import Template

import httpx
import pytest
import yaml

from lastword.demo.traffic import TOUR, new_client, send
from lastword.drill.faults import Fault
from lastword_auditor import Outcome
from lastword_auditor.report import SUCCESSES
from tests.deploy.processes import free_port, output_of, running
from tests.support.programs import ROOT, require
from tests.support.service import Service
from tests.support.upstream import Reply, Upstream

CONFIG = ROOT / "deploy/prometheus/prometheus.yml"
DASHBOARD = json.loads((ROOT / "deploy/grafana/dashboards/outcomes.json").read_text())
QUERIES = {
    f"{panel['title']} {target['refId']}": target["expr"]
    for panel in DASHBOARD["panels"]
    for target in panel["targets"]
}
VARIABLES = {"upstream": ".*", "model": ".*", "__range": "10m", "__rate_interval": "10m"}


class Prometheus:
    def __init__(self, client):
        self._client = client

    def query(self, expression, **variables):
        """The series above zero. NaN is not one: it is what an empty histogram gives."""
        query = Template(expression).substitute(VARIABLES | variables)
        reply = self._client.post("/api/v1/query", data={"query": query})
        assert reply.is_success, f"{query}: {reply.text}"
        return [
            series for series in reply.json()["data"]["result"] if float(series["value"][1]) > 0
        ]

    def label_values(self, selector, label):
        return {
            series["metric"][label] for series in self.query(f"count by ({label}) ({selector})")
        }


async def send_tour(url):
    async with new_client() as client:
        calls = [call for call in TOUR if call.fault is not Fault.STALL]
        await asyncio.gather(*(send(client, url, call) for call in calls))


@pytest.fixture(scope="module")
def prometheus(tmp_path_factory):
    program, folder = require("prometheus"), tmp_path_factory.mktemp("prometheus")
    with ExitStack() as stack:
        stalling = stack.enter_context(Upstream())
        stalling.script(Reply([": waiting\n\n"], ending="stall"))
        drill_port = free_port()
        stack.enter_context(
            running(sys.executable, "-m", "lastword", "drill", "--port", str(drill_port))
        )
        drill = f"drill=http://127.0.0.1:{drill_port}"
        lastword = stack.enter_context(Service("--upstream", drill, upstream=stalling.url))

        config = yaml.safe_load(CONFIG.read_text())
        config["global"]["scrape_interval"] = "1s"
        [job] = config["scrape_configs"]
        job["static_configs"] = [{"targets": [lastword.url.removeprefix("http://")]}]
        (folder / "prometheus.yml").write_text(yaml.safe_dump(config))
        address = f"127.0.0.1:{free_port()}"
        listen, url = f"--web.listen-address={address}", f"http://{address}"
        files = ["--config.file=prometheus.yml", "--storage.tsdb.path=data"]
        stack.enter_context(
            running(program, listen, *files, ready_url=f"{url}/-/ready", cwd=folder)
        )

        # One stream stays open, so that every scrape sees one in flight.
        endpoint = f"{lastword.url}/openai/v1/chat/completions"
        stack.enter_context(httpx.stream("POST", endpoint, json={"stream": True}, timeout=30))
        prometheus = Prometheus(stack.enter_context(httpx.Client(base_url=url, timeout=30)))

        # A rate needs its counter to grow between two scrapes, so the traffic is repeated.
        deadline = time.monotonic() + 90
        while not all(map(prometheus.query, QUERIES.values())) and time.monotonic() < deadline:
            asyncio.run(send_tour(f"{lastword.url}/drill"))
        yield prometheus


def test_promtool_accepts_the_config():
    assert "SUCCESS" in output_of(require("promtool"), "check", "config", CONFIG)


def test_every_query_shows_the_demo_traffic(prometheus):
    assert [name for name, query in QUERIES.items() if not prometheus.query(query)] == []


def test_every_query_heeds_the_variables(prometheus):
    for name, query in QUERIES.items():
        assert prometheus.query(query, upstream="another") == [], name
        if not re.search("streams_in_flight|diagnostics_total|errors_total", query):
            assert prometheus.query(query, model="another") == [], name


def test_legends_name_labels_that_the_series_have(prometheus):
    for panel in DASHBOARD["panels"]:
        for target in panel["targets"]:
            labels = set(re.findall(r"{{(\w+)}}", target.get("legendFormat", "")))
            for series in prometheus.query(target["expr"]):
                assert labels <= set(series["metric"]), panel["title"]


def test_the_variables_offer_choices(prometheus):
    choices = {}
    for variable in DASHBOARD["templating"]["list"]:
        if variable["type"] == "query":
            selector, label = re.fullmatch(
                r"label_values\((.*), (\w+)\)", variable["query"]
            ).groups()
            choices[variable["name"]] = prometheus.label_values(selector, label)
    assert "drill" in choices["upstream"]
    assert choices["model"]


def test_each_outcome_has_one_colour_of_its_own():
    palettes = [
        {
            override["matcher"]["options"]: override["properties"][0]["value"]["fixedColor"]
            for override in panel["fieldConfig"]["overrides"]
        }
        for panel in DASHBOARD["panels"]
        if panel["targets"][0].get("legendFormat") == "{{outcome}}"
    ]
    assert set(palettes[0]) == set(Outcome)
    assert len(set(palettes[0].values())) == len(Outcome)
    assert all(palette == palettes[0] for palette in palettes)


def test_queries_count_as_whole_what_the_auditor_calls_successful():
    patterns = re.findall(r'outcome[=!]~"(.*?)"', " ".join(QUERIES.values()))
    assert {frozenset(pattern.split("|")) for pattern in patterns} == {SUCCESSES}
