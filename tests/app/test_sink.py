"""A sink's thread outlives any fault in its work."""

import threading
from queue import Queue

import pytest

from lastword.records.sink import Sink
from lastword.runtime.shutdown import run_together


class Faulty(Sink):
    name = "faulty"
    batch_seconds = 0

    def __init__(self, failing):
        self.failing = failing
        self.batches = Queue()
        self.dropped = []
        super().__init__(self.dropped.append)

    def write(self, batch):
        self.batches.put(batch)
        if self.failing == "write":
            raise ValueError("a secret")

    def do_chores(self):
        if self.failing == "chores":
            raise ValueError("a secret")


@pytest.mark.parametrize(("failing", "dropped"), [("write", [1, 1, 1]), ("chores", [])])
def test_later_records_are_still_written(failing, dropped, caplog):
    sink = Faulty(failing)
    for record in "abc":
        sink.add(record)
        assert sink.batches.get(timeout=10) == [record]
    sink.close(patience=10)
    assert sink.dropped == dropped
    assert "ValueError" in caplog.text and "a secret" not in caplog.text


def test_at_the_end_one_that_stalls_holds_up_neither_the_others_nor_the_exit():
    never, closed = threading.Event(), threading.Event()
    run_together([never.wait, never.wait, closed.set], 0.01)
    assert closed.wait(10)
    never.set()
