"""Our text for a scrape, against the one that prometheus-client writes for the same history."""

import os
import random

import prometheus_client as prometheus
import pytest
from prometheus_client.parser import text_string_to_metric_families

from lastword.records.metrics.families import SECONDS, Family, in_memory
from lastword.records.metrics.registry import Metrics
from lastword.records.metrics.workers import Board, shared_files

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


@pytest.mark.parametrize("has_memfd", [True, False])
def test_workers_together_say_what_the_library_would(has_memfd, monkeypatch):
    if not has_memfd:
        monkeypatch.delattr(os, "memfd_create", raising=False)
    files = shared_files(3)
    boards = [Board(*files, column) for column in range(3)]
    workers = [families(board.new_value) for board in boards]
    expected = parsed(played(workers))
    rows = boards[0].added_up(workers[0])
    text = b"".join(each.text(rows[each.name]) for each in workers[0]).decode()
    assert parsed(text) == expected


def test_values_that_find_no_room_are_counted(monkeypatch):
    monkeypatch.setattr("lastword.records.metrics.workers.MAX_VALUES", 20)
    metrics = Metrics(["openai"], 1, Board(*shared_files(1), 0))
    for number in range(30):
        metrics.refusals(str(number)).inc(1)
    shown = metrics.exposition().count(b"lastword_refusals_total{")
    assert 0 < shown == 30 - metrics.dropped_records("metrics").get() < 30
