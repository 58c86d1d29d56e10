"""A label set is bounded, also when workers share it."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from lastword.records.labels import OTHER, LabelSet


@pytest.fixture
def file(tmp_path):
    return tmp_path / "models.labels"


@pytest.fixture(params=["alone", "shared"])
def labels(request, file):
    return LabelSet(2, file if request.param == "shared" else None)


def test_the_overflow_is_other(labels):
    assert [labels.admit(value) for value in "aabcab"] == ["a", "a", "b", OTHER, "a", "b"]


def test_looking_takes_no_room(labels):
    assert [labels.label(value) for value in "abc"] == [OTHER] * 3
    assert (labels.admit("d"), labels.label("d")) == ("d", "d")


@pytest.mark.parametrize("value", ["a\nb", '"\\', "é\u2028", ""])
def test_any_text_is_one_value(labels, value):
    assert [labels.admit(value), labels.admit("b"), labels.admit("c")] == [value, "b", OTHER]


def test_racing_workers_agree_on_one_set(file):
    workers = [LabelSet(50, file) for _ in range(4)]

    def admitted(number):
        return {workers[number].admit(f"{number % 2}-{index}") for index in range(100)}

    with ThreadPoolExecutor(4) as pool:
        used = set().union(*pool.map(admitted, range(4))) - {OTHER}
    assert len(used) == 50
    for worker in [*workers, LabelSet(50, file)]:
        assert {worker.label(value) for value in used} == used


def test_a_full_set_stops_its_file_from_growing(file):
    labels = LabelSet(1, file)
    labels.admit("a")
    before = file.read_bytes()
    assert (labels.admit("b"), LabelSet(1, file).admit("c")) == (OTHER, OTHER)
    assert file.read_bytes() == before


def test_a_line_that_is_half_written_waits(file):
    labels = LabelSet(2, file)
    file.write_bytes(b'"hal')
    assert labels.label("half") == OTHER
    file.write_bytes(b'"half"\n')
    assert labels.label("half") == "half"


def test_a_lost_folder_costs_only_the_name(tmp_path):
    assert LabelSet(2, tmp_path / "gone" / "models.labels").admit("a") == OTHER


def test_a_second_reader_in_the_middle_of_a_read_costs_no_later_label(file, monkeypatch):
    """The stream log's thread looks labels up while the event loop does."""
    labels, loads = LabelSet(10, file), json.loads
    file.write_bytes(b'"a"\n"b"\n')

    def interrupted(line):
        monkeypatch.setattr(json, "loads", loads)
        labels.label("b")
        return loads(line)

    monkeypatch.setattr(json, "loads", interrupted)
    assert labels.label("a") == "a"
    assert labels.admit("c") == "c"
