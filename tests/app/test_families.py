"""Our text for a scrape, against the one that prometheus-client writes for the same history."""

import random
import subprocess
import sys

import prometheus_client as prometheus
from prometheus_client.parser import text_string_to_metric_families

from lastword.records.metrics.families import SECONDS, Family, in_memory
from lastword.records.metrics.registry import Metrics
from lastword.records.metrics.workers import FOLDER_VARIABLE, SharedFolder

LABELS = ("upstream", "model")
NAMES = ["m", "", 'a "b"', "c\\n", "d\ne", "{f},=", "模型", "%s {0}", "\\"]
KINDS = {"counter": "a_total", "gauge": "b", "histogram": "c_seconds"}


def parsed(text):
    return {
        (family.name, family.type, family.documentation): {
            (s.name, *sorted(s.labels.items())): float(f"{s.value:.9g}")
            for s in family.samples
            if not s.name.endswith("_created")
        }
        for family in text_string_to_metric_families(text)
        if not family.name.endswith("_created")
    }


def families(new_value):
    return [Family(kind, name, "About.", LABELS, new_value) for kind, name in KINDS.items()]


def played(workers):
    """The library's text, after a history that is shared out among the workers."""
    registry, chance = prometheus.CollectorRegistry(), random.Random(1)
    counter = prometheus.Counter("a_total", "About.", LABELS, registry=registry)
    gauge = prometheus.Gauge("b", "About.", LABELS, registry=registry)
    histogram = prometheus.Histogram(
        "c_seconds", "About.", LABELS, registry=registry, buckets=SECONDS
    )
    for _ in range(1000):
        labels = chance.choices(NAMES, k=2)
        amount = chance.choice([0, *SECONDS, 1e-9, 1e17, chance.expovariate(0.1)])
        ours = chance.choice(workers)
        counter.labels(*labels).inc(amount)
        ours[0].value(*labels).inc(amount)
        gauge.labels(*labels).dec()
        ours[1].value(*labels).inc(-1)
        histogram.labels(*labels).observe(amount)
        ours[2].observe(amount, *labels)
    return prometheus.generate_latest(registry).decode()


def test_one_process_says_what_the_library_would():
    ours = families(in_memory)
    expected = parsed(played([ours]))
    assert parsed(b"".join(each.text(each.rows()) for each in ours).decode()) == expected


def test_workers_together_say_what_the_library_would(tmp_path, monkeypatch):
    monkeypatch.setenv(FOLDER_VARIABLE, str(tmp_path))
    folders = [SharedFolder(tmp_path) for _ in range(3)]
    workers = [families(folder.new_value) for folder in folders]
    expected = parsed(played(workers))
    rows = folders[0].added_up(workers[0])
    text = b"".join(each.text(rows[each.name]) for each in workers[0]).decode()
    assert parsed(text) == expected


def test_a_metric_that_a_users_tool_defines_is_left_out_as_with_one_worker(tmp_path, monkeypatch):
    monkeypatch.setenv(FOLDER_VARIABLE, str(tmp_path))
    metrics = Metrics(["openai"], max_models=1)
    tool = "from prometheus_client import Counter; Counter('lookups', 'About.').inc(2)"
    subprocess.run([sys.executable, "-c", tool], check=True)
    lines = metrics.exposition().decode().splitlines()
    assert 'lastword_unaudited_total{upstream="openai"} 0.0' in lines
    assert not [line for line in lines if "lookups" in line]
