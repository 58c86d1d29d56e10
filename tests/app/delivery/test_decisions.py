"""What observe, guard and hold decide at each step of a reply."""

import pytest

from lastword.relay.delivery.base import Commit, Fail, Finish, Stop
from lastword.relay.delivery.guard import Guard, Hold
from lastword.relay.delivery.observe import Observe
from lastword_auditor.wire import Ending
from tests.app.delivery.rig import STREAM_ID, Played
from tests.e2e.conftest import DONE, JSON, STOP, WORD, event

PREAMBLE = event({"choices": [{"index": 0, "delta": {"role": "assistant"}}]})


def body(commit):
    assert isinstance(commit, Commit)
    return b"".join(commit.body)


def test_observe_passes_every_byte_as_it_comes():
    played = Played(Observe)
    assert played.head().head[0] == 200
    assert played.chunk(WORD[:9]) == WORD[:9]
    assert played.delivery.on_silence() is None
    assert played.end() == Finish()


def test_observe_never_tidies_a_reset_into_an_end():
    played = Played(Observe)
    played.head()
    played.chunk(WORD)
    assert played.end(Ending.CONNECTION_RESET) == Finish(breaks_off=True)


@pytest.mark.parametrize("mode", [Observe, Guard])
def test_while_a_retry_is_possible_the_preamble_waits_for_content(mode):
    played = Played(mode, may_retry=True)
    assert played.head() is None
    assert played.chunk(PREAMBLE) == b""
    assert not played.delivery.committed
    assert body(played.chunk(WORD)) == PREAMBLE + WORD
    assert played.delivery.committed


@pytest.mark.parametrize("mode", [Observe, Guard])
def test_at_the_cap_a_reply_is_worth_more_than_a_retry(mode):
    played = Played(mode, limit=len(PREAMBLE), may_retry=True)
    played.head()
    assert played.chunk(PREAMBLE) == b""
    assert body(played.chunk(PREAMBLE)) == PREAMBLE * 2


def test_guard_passes_only_whole_events():
    played = Played(Guard)
    played.head()
    assert played.chunk(WORD + STOP[:9]) == WORD
    assert played.chunk(STOP[9:] + DONE) == STOP + DONE
    assert played.end() == Finish()


def test_guard_keeps_back_an_ending_that_would_pass_a_cut_off_as_whole():
    played = Played(Guard)
    played.head()
    assert played.chunk(WORD + DONE) == WORD
    decision = played.end()
    assert decision.breaks_off
    assert b"transport_closed" in decision.data
    assert STREAM_ID.encode() in decision.data


def test_guard_streams_json_lines_one_by_one():
    line = WORD.removeprefix(b"data: ").strip() + b"\n"
    played = Played(Guard, reads_any_form=True)
    played.head(headers={"content-type": "application/x-ndjson"})
    assert played.chunk(line) == b""  # it may be a whole reply
    assert body(played.chunk(line)).strip() == (line * 2).strip()
    assert played.chunk(line).strip() == line.strip()


def test_hold_gives_nothing_before_the_verdict():
    played = Played(Hold)
    assert played.head() is None
    assert [played.chunk(chunk) for chunk in (WORD, STOP, DONE)] == [b""] * 3
    assert body(played.end().commit) == WORD + STOP + DONE


def test_hold_stops_a_reply_that_passes_its_cap():
    played = Played(Hold, limit=len(WORD))
    played.head()
    assert played.chunk(WORD) == b""
    assert played.chunk(WORD) == Stop(Ending.MAX_HOLD_BYTES)


@pytest.mark.parametrize("mode", [Guard, Hold])
def test_a_stream_that_fails_unseen_keeps_its_200(mode):
    played = Played(mode, may_retry=True)
    played.head()
    played.chunk(PREAMBLE)
    decision = played.end()
    assert decision.breaks_off
    assert (decision.commit.head[0], body(decision.commit)) == (200, b"")
    assert b"transport_closed" in decision.data


def test_after_padding_a_failure_is_an_event_and_none_of_the_fragment():
    played = Played(Hold)
    played.head()
    played.chunk(WORD)
    assert played.delivery.on_silence().data.startswith(b":")
    decision = played.end()
    assert decision.breaks_off
    assert b"transport_closed" in decision.data
    assert b"Hello" not in decision.data


@pytest.mark.parametrize("mode", [Guard, Hold])
def test_an_upstreams_own_error_waits_for_its_end(mode):
    played, refusal = Played(mode), b'{"error": {"message": "No."}}'
    played.head(400, JSON)
    assert played.chunk(refusal) == b""
    commit = played.end().commit
    assert (commit.head[0], body(commit)) == (400, refusal)


@pytest.mark.parametrize("mode", [Observe, Guard, Hold])
@pytest.mark.parametrize(
    ("ending", "status"), [(Ending.CONNECT_ERROR, 502), (Ending.FIRST_BYTE_TIMEOUT, 504)]
)
def test_no_reply_is_an_http_error(mode, ending, status):
    decision = Played(mode).end(ending)
    assert isinstance(decision, Fail)
    assert decision.error.status == status
