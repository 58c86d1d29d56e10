"""A label set is bounded, also when workers share it."""

import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from lastword.records.journal import Journal
from lastword.records.labels import OTHER, LabelSet
from lastword.records.metrics.workers import shared_files


@pytest.fixture
def file():
    journal, values = shared_files(1)
    yield journal
    os.close(journal)
    os.close(values)


def worker_on(file, cap):
    return LabelSet(Journal(file), "models", cap)


@pytest.fixture(params=["alone", "shared"])
def labels(request, file):
    return worker_on(file if request.param == "shared" else None, 2)


def test_the_overflow_is_other(labels):
    assert [labels.admit(value) for value in "aabcab"] == ["a", "a", "b", OTHER, "a", "b"]


def test_looking_takes_no_room(labels):
    assert [labels.label(value) for value in "abc"] == [OTHER] * 3
    assert (labels.admit("d"), labels.label("d")) == ("d", "d")


@pytest.mark.parametrize("value", ["a\nb", '"\\', "é\u2028", "\ud800", ""])
def test_any_text_is_one_value(labels, value):
    assert [labels.admit(value), labels.admit("b"), labels.admit("c")] == [value, "b", OTHER]


def test_racing_workers_agree_on_one_set(file):
    workers = [worker_on(file, 50) for _ in range(4)]

    def admitted(number):
        return {workers[number].admit(f"{number % 2}-{index}") for index in range(100)}

    with ThreadPoolExecutor(4) as pool:
        used = set().union(*pool.map(admitted, range(4))) - {OTHER}
    assert len(used) == 50
    for worker in [*workers, worker_on(file, 50)]:
        assert {worker.label(value) for value in used} == used


def test_a_full_set_stops_its_file_from_growing(file):
    labels = worker_on(file, 1)
    labels.admit("a")
    before = os.fstat(file).st_size
    assert (labels.admit("b"), worker_on(file, 1).admit("c")) == (OTHER, OTHER)
    assert os.fstat(file).st_size == before


def test_a_line_that_is_half_written_waits(file):
    labels = worker_on(file, 2)
    os.write(file, b'["models", "hal')
    assert labels.label("half") == OTHER
    os.write(file, b'f"]\n')
    assert labels.label("half") == "half"


def test_a_worker_that_is_killed_in_a_line_costs_no_later_label(file):
    os.write(file, b'["models", "hal')
    assert (worker_on(file, 1).admit("a"), worker_on(file, 1).label("a")) == ("a", "a")
