"""What the record, the metrics, the trace and the stream log's summary say of a rescue."""

import httpx
import pytest

from lastword_auditor.wire import Rescue
from tests.e2e.conftest import chunk, unique
from tests.e2e.rescuing import (
    CUT,
    KEPT,
    NOT_RESCUED,
    REPEATABLE,
    RESCUED,
    WHOLE,
    Case,
    config,
    whole,
)
from tests.e2e.retrying import failure
from tests.e2e.test_traces import Collector, under
from tests.support.service import Service, eventually
from tests.support.upstream import Reply

SLOW = 0.3


@pytest.fixture(scope="module")
def collector():
    with Collector() as collector:
        yield collector


@pytest.fixture(scope="module")
def service(provider, collector):
    settings, env = config(provider.url), collector.variables()
    with Service(upstream=provider.url, config=settings, env=env) as service:
        yield service


@pytest.fixture
def caller():
    return unique()


@pytest.fixture
def play(service, up, send, caller):
    def play(case, mode="rescue"):
        """It returns once every metric has the request."""
        headers = under(caller[1:]) | {"x-lastword-caller": caller, "x-lastword-mode": mode}
        record = case.play(service, up, send, **headers)
        if record["cost_dollars"]:
            eventually(lambda: service.total("cost_dollars_total", caller=caller))
        return record

    return play


def read(service, path="", **params):
    return httpx.get(f"{service.url}/api/streams{path}", params=params).raise_for_status().json()


def test_a_healthy_reply_has_no_rescue(play):
    record = play(Case([WHOLE]))
    assert (record["rescue"], record["rescued"], record["rescuable"]) == (None, False, False)


@pytest.mark.parametrize("method", Rescue)
def test_each_way_is_told_alike_everywhere(service, collector, play, caller, method):
    def counted():
        names = "rescue_dollars_total", "rescue_shown_bytes_sum", "rescue_seconds_sum"
        sums = [service.total(name, method=method) for name in names]
        return [service.total("rescues_total", method=method, result="rescued"), *sums]

    before, record = counted(), play(RESCUED[method])
    rescue, (first, second) = record["rescue"], record["attempts"]
    assert (record["outcome"], record["rescued"], rescue["method"]) == ("completed", True, method)
    assert rescue["shown_bytes"] == second["shown_bytes"]
    assert bool(rescue["shown_bytes"]) == (method not in ("retry", "fallback"))
    wasted = {"reconnect": 0, "continuation": 101}.get(method, first["cost_dollars"] or 0)
    assert rescue["dollars"] == wasted
    assert 0 < rescue["seconds"] < record["duration_seconds"]

    added = [after - earlier for after, earlier in zip(counted(), before, strict=True)]
    assert added == pytest.approx([1, wasted, rescue["shown_bytes"], rescue["seconds"]])

    request, cut, last = collector.wait_for(3, caller[1:])
    assert request.has({f"lastword.rescue.{key}": value for key, value in rescue.items()})
    assert cut.has({"lastword.rescue.method": None, "lastword.rescue.shown_bytes": None})
    point = {"lastword.rescue.shown_bytes": rescue["shown_bytes"]}
    assert last.has({"lastword.rescue.method": method} | point)


@pytest.mark.parametrize("reason", NOT_RESCUED)
def test_each_reason_is_told_alike_everywhere(service, collector, play, caller, reason):
    before = service.total("not_retried_total", reason=reason)
    record = play(NOT_RESCUED[reason])
    assert (record["outcome"], record["not_retried"]) == ("transport_closed", reason)
    assert (record["rescued"], record["rescuable"], record["kind"]) == (False, False, "broken")
    assert service.total("not_retried_total", reason=reason) == before + 1
    request, *_ = collector.wait_for(len(record["attempts"]) + 1, caller[1:])
    assert request.has({"lastword.not_retried": reason})


def test_a_joined_reply_is_described_whole(play):
    replies = [Reply(KEPT[:4], pause=SLOW / 3), failure(503), Reply(KEPT[4:])]
    record = play(RESCUED["reconnect"]._replace(replies=replies))
    assert (record["event_count"], record["diagnostics"]) == (len(KEPT), [])
    assert record["first_content_seconds"] > SLOW / 2
    assert record["cost_dollars"] == 102
    assert record["rescue"]["seconds"] < record["duration_seconds"] - SLOW


def test_a_replay_loses_the_time_of_what_it_repeats(play):
    record = play(Case([Reply(CUT.chunks, pause=SLOW / 2), WHOLE], REPEATABLE))
    assert record["rescue"]["seconds"] > SLOW


def test_a_stall_before_a_reconnect_is_time_lost(play):
    replies = [Reply(KEPT[:4], ending="stall"), Reply(KEPT[4:])]
    record = play(RESCUED["reconnect"]._replace(replies=replies, upstream="hasty"))
    assert min(record["rescue"]["seconds"], record["longest_gap_seconds"]) >= 0.5


def test_a_second_break_moves_the_point_and_adds_to_the_cost(play):
    further = Reply([*CUT.chunks, chunk(" three")])
    record = play(Case([CUT, further, whole("One", " two", " three", " four")], REPEATABLE))
    first, second, third = record["attempts"]
    assert record["rescue"]["shown_bytes"] == third["shown_bytes"] > second["shown_bytes"]
    assert record["rescue"]["dollars"] == first["cost_dollars"] + second["cost_dollars"]


def test_a_rescue_with_no_price_does_not_claim_to_be_free(play):
    assert play(RESCUED["replay"]._replace(upstream="openai"))["rescue"]["dollars"] is None


def test_a_dropped_attempt_is_paid_in_vain_and_is_nobodys_fault(service, collector, play, caller):
    def counted():
        names = "silent_failures_total", "lost_answers_total", "errors_total", "diagnostics_total"
        failed = service.total("rescues_total", result="failed")
        return [failed, *map(service.total, names)]

    odd = Reply([chunk("Uno") + b"data: null\n\n" + b"".join(WHOLE.chunks)])
    before, record = counted(), play(Case([CUT, odd], REPEATABLE))
    cut, dropped = record["attempts"]
    assert (dropped["kind"], dropped["outcome"]) == ("dropped", "cancelled")
    assert (dropped["fault"], record["delivered_attempt"]) == ("none", 1)
    added = [after - earlier for after, earlier in zip(counted(), before, strict=True)]
    assert added == [1, 1, 1, 0, len(cut["diagnostic_codes"])]
    assert [span.failed for span in collector.wait_for(3, caller[1:])] == [True, True, False]

    cost = read(service, "/summary", caller=caller)["cost"]
    assert cost["retried"] == record["rescue"]["dollars"] == dropped["cost_dollars"] > 0
    assert cost["broken"] == cut["cost_dollars"]
    assert service.total("cost_dollars_total", caller=caller, retried="true") == cost["retried"]


@pytest.mark.parametrize("mode", ["observe", "guard"])
def test_other_modes_count_what_rescue_could_have_tried(service, play, caller, mode):
    before = service.total("rescuable_total")
    hopeful = play(Case([CUT], REPEATABLE), mode)
    play(Case([CUT]), mode)
    play(Case([failure(400)]), mode)  # the caller's own mistake
    play(Case([CUT]), "rescue")
    assert service.total("rescuable_total") == before + 1
    (row,) = read(service, "/summary", caller=caller)["models"]
    assert (row["rescuable"], row["lost_without_rescue"]) == (1, 2)
    assert read(service, caller=caller, rescuable=True)["streams"] == [hopeful]
