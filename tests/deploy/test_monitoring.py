"""The dashboard's queries and the rules, asked of a real Prometheus that scrapes a real run."""

import os
import re
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from uuid import uuid4

import httpx
import pytest

from tests.deploy.monitoring import ALERTS, GROUP, PANELS, QUERIES, VARIABLES
from tests.deploy.prometheus import scraping
from tests.support.drill import drill_request, running_drill
from tests.support.service import Service, eventually
from tests.support.upstream import Reply, Upstream

pytestmark = pytest.mark.slow

CONFIG = """
mode = "observe"
retry_backoff = 0.01
skip_after = 1000
[upstreams.openai]
silence_threshold = 0.001
prices = {{ left = {{ input = 1, output = 1 }} }}
[upstreams.plain]
base_url = "{url}"
prices = {{ m = {{ input = 1000, output = 5000 }} }}
[upstreams.slow]
base_url = "{url}"
progress_timeout = 1
[upstreams.retrying]
base_url = "{url}"
retries = 1
prices = {{ m = {{ input = 1000, output = 5000 }} }}
[upstreams.failing]
base_url = "{url}"
fallbacks = ["spare"]
[upstreams.spare]
base_url = "{url}"
dialect = "openai-chat"
[agents.default]
model = "spare/agent-model"
tools = ["lastword.cli.demo.agents:lookup_order"]
[agents.cut]
model = "spare/fault-cut"
retries = 1
"""
# How many, to which upstream, from which caller, and what the drill is told.
ORDERS = [
    (10, "plain", "search", {}),
    (3, "plain", "support", {"fault": "cut"}),
    (2, "plain", "support", {"fault": "bad-arguments"}),
    (1, "plain", "batch", {"fault": "token-limit"}),
    (1, "plain", "batch", {"fault": "rate-limit"}),
    (2, "slow", "batch", {"fault": "stall"}),
    (2, "retrying", "search", {"fault": "cut", "after": 0, "attempts": 1}),
    (1, "failing", "support", {"fault": "unavailable"}),
]
ROUNDS = 2


def send_orders(url):
    def send(upstream, caller, wishes):
        call = drill_request(f"{url}/{upstream}", "openai-chat", model="m", id=uuid4(), **wishes)
        call["headers"]["x-lastword-caller"] = caller
        try:
            client.request(**call)
        except httpx.RemoteProtocolError:
            assert wishes["fault"] == "stall"

    with httpx.Client(timeout=30) as client, ThreadPoolExecutor(4) as pool:
        sent = [pool.submit(send, *order) for times, *order in ORDERS for _ in range(times)]
        client.post(f"{url}/plain/completion", json={"stream": True})  # in no known dialect
        left = {"model": "left", "stream": True}
        with client.stream("POST", f"{url}/openai/v1/chat/completions", json=left):
            for agent in ("default", "cut"):
                client.post(
                    f"{url}/api/chat?agent={agent}", json={"message": "Hi"}
                ).raise_for_status()
        for future in sent:
            future.result()


def summary(lastword):
    return httpx.get(f"{lastword.url}/api/streams/summary").json()["cost"]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    with ExitStack() as stack:
        drill = stack.enter_context(running_drill())
        stalling = stack.enter_context(Upstream())
        stalling.script(Reply([": waiting\n\n"], ending="stall"))
        config = CONFIG.format(url=drill.url)
        lastword = stack.enter_context(Service(upstream=stalling.url, config=config))
        prometheus = stack.enter_context(scraping(lastword.url, tmp_path_factory.mktemp("prom")))
        # One stream stays open, so that every scrape sees one in flight.
        endpoint = f"{lastword.url}/openai/v1/chat/completions"
        stack.enter_context(httpx.stream("POST", endpoint, json={"stream": True}, timeout=30))
        # The first round's series are born above 0. The second gives them a rate.
        for _ in range(ROUNDS):
            send_orders(lastword.url)
            eventually(lambda: lastword.total("streams_in_flight") == 1)
            eventually(
                lambda: lastword.total("cost_dollars_total") > summary(lastword)["total"] - 1e-9
            )
            prometheus.catch_up()
        yield lastword, prometheus


@pytest.fixture
def prometheus(run):
    return run[1]


def test_every_query_returns_data(prometheus):
    assert [name for name, query in QUERIES.items() if not prometheus.query(query)] == []


def test_the_figures_are_what_the_drill_was_told_to_do(prometheus):
    def each_round(name, **variables):
        values = prometheus.values(QUERIES[name], **variables)
        return {labels: value / ROUNDS for labels, value in values.items()}

    # Beside the 22 orders, one agent calls its model twice, the other is cut, and a client leaves.
    requests, whole = 22 + 2 + 1 + 1, 10 + 2 + 1 + 2
    assert each_round("Requests A") == {"": requests}
    assert prometheus.values(QUERIES["Whole answers A"]) == {"": pytest.approx(whole / requests)}
    assert each_round("Failures that HTTP called 200 A") == {"": 3 + 2 + 2 + 2 + 2 + 1}
    assert each_round("Rescued A") == {"": 2 + 1}
    assert sum(each_round("Rescues A").values()) == 2 + 1 + 1
    assert each_round("Left in a silence A") == {"": 1}
    assert each_round("Lost answers A") == {"": 3 + 2 + 2 + 1 + 1}
    assert each_round("What clients got instead A", upstream="plain") == {
        "m transport_closed plain": 3,
        "m invalid plain": 2,
        "m incomplete plain": 1,
        "m error plain": 1,
    }
    assert each_round("By caller B", model="m") == {"search": 12, "support": 6, "batch": 4}
    assert each_round("Retries and failover A") == {"retry": 3, "failover": 1}
    assert each_round("By agent A") == {"default": 1, "cut": 1}
    assert each_round("Tool calls A") == {"default ok lookup_order": 1}


def test_the_costs_are_those_of_the_stream_log(run):
    lastword, prometheus = run
    panels = {f"Cost of {part} replies": part for part in ("retried", "broken", "cancelled")}
    for title, key in (panels | {"Cost": "total", "Estimated cost": "estimated"}).items():
        assert prometheus.values(QUERIES[f"{title} A"]) == {
            "": pytest.approx(summary(lastword)[key])
        }


def test_every_query_heeds_the_variables(prometheus):
    for name, query in QUERIES.items():
        if re.search("lastword_(turn|rounds|tool_calls)", query):
            continue
        assert prometheus.query(query, upstream="another") == [], name
        of_all_models = "in_flight|diagnostics|errors_total|decisions|unaudited|rescue_seconds"
        if not re.search(of_all_models, query):
            assert prometheus.query(query, model="another") == [], name


def test_legends_and_columns_name_labels_that_the_series_have(prometheus):
    for panel in PANELS:
        names = panel.get("transformations", [{}])[-1].get("options", {}).get("renameByName", {})
        columns = {name for name in names if not name.startswith("Value")}
        for target in panel["targets"]:
            legend = set(re.findall(r"{{(\w+)}}", target.get("legendFormat", "")))
            for series in prometheus.query(target["expr"]):
                assert set(series["metric"]) == legend | columns, panel["title"]


def test_the_variables_offer_choices(prometheus):
    choices = {}
    for name, variable in VARIABLES.items():
        if found := re.fullmatch(r"label_values\((.*), (\w+)\)", variable["query"]):
            match = {"match[]": found[1].replace("$upstream", "spare")}
            choices[name] = set(prometheus.get(f"label/{found[2]}/values", **match))
    assert choices.pop("upstream") >= {"plain", "slow", "retrying", "failing", "spare"}
    assert choices == {"model": {"m", "agent-model", "fault-cut"}}


def test_every_rule_runs_and_records_data(prometheus):
    [group] = prometheus.get("rules")["groups"]
    assert [rule["health"] for rule in group["rules"]] == ["ok"] * len(GROUP["rules"])
    for name in (rule["record"] for rule in GROUP["rules"] if "record" in rule):
        stays_zero = "dropped" in name or "deaths" in name
        assert prometheus.query(f"count({name})" if stays_zero else name), name
    lost = "sum by (upstream) (upstream_model:lastword_lost_answers:count5m)"
    each_round = {"plain": 5, "slow": 2, "spare": 1, "openai": 1}
    assert prometheus.values(f"{lost} / {ROUNDS}") == each_round


def test_the_alerts_name_the_upstreams_that_failed_their_clients(prometheus):
    """The rules run faster here, which lowers their floors: those have unit tests."""

    def blamed():
        return {
            name: {series["metric"].get("upstream") for series in prometheus.query(rule["expr"])}
            for name, rule in ALERTS.items()
        }

    expected = {name: set() for name in ALERTS} | {
        "LastwordSilentTruncation": {"plain", "spare"},
        "LastwordStalls": {"slow", "openai"},
        "LastwordFastBurn": {"plain", "slow", "spare", "openai"},
        "LastwordSlowBurn": {"plain", "slow", "spare", "openai"},
        "LastwordProtocolDrift": {"plain"},
    }
    eventually(lambda: blamed() == expected)


def test_a_lastword_that_does_not_answer_is_down(run):
    lastword, prometheus = run
    os.kill(lastword.process.pid, signal.SIGSTOP)
    try:
        eventually(lambda: prometheus.query('ALERTS{alertname="LastwordDown"}'))
    finally:
        os.kill(lastword.process.pid, signal.SIGCONT)
    eventually(lambda: prometheus.query("sum(up)"))
    prometheus.catch_up()
