"""Processes that share a database: turns outlive connections, and sessions outlive processes."""

import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from urllib.parse import quote

import pytest

from lastword.chat.store.tables import sessions
from lastword.database.connection import Database
from tests.e2e.conftest import CHAT, DONE, STOP, chunk, question, unique
from tests.e2e.hosted import (
    APPROVE,
    CANCELLED,
    COMPLETED,
    FAILED,
    Site,
    calls,
    ending,
    fails,
    held,
    of,
    refusal,
    says,
)
from tests.support.postgres import DATABASES, Postgres
from tests.support.service import PATIENCE, eventually
from tests.support.upstream import Reply

pytestmark = pytest.mark.slow

SETTINGS = "turn_lease = 3\nshutdown_grace = 0.2"


@pytest.fixture(scope="module", params=DATABASES)
def site(request, tmp_path_factory, provider):
    url = request.param == "postgresql" and request.getfixturevalue("postgres").new_database()
    return Site(tmp_path_factory.mktemp("site"), provider, SETTINGS, url)


@pytest.fixture(scope="module")
def a(site):
    with site.serve() as replica:
        yield replica


@pytest.fixture(scope="module")
def b(site):
    with site.serve() as replica:
        yield replica


@pytest.fixture(params=["same", "other"])
def either(request, a, b):
    """The replica that runs the turn, and the one that doesn't."""
    return a if request.param == "same" else b


@pytest.fixture
def id():
    return unique()


def test_a_turn_runs_on_and_is_resumed(a, either, up, id):
    reply, gate = held()
    up.script(reply)
    first = a.begin(id, message="x").until("text")
    second = either.resume(id, first.drop())
    gate.set()
    events = first.seen + second.rest()
    assert [event["#"] for event in events] == list(range(1, len(events) + 1))
    assert (of(events, "text", "text"), ending(events)) == (["One ", "two."], COMPLETED)
    for cut in range(len(events)):
        assert either.resume(id, cut).rest() == events[cut:]
    headers = {"last-event-id": str(len(events))}
    assert either.get(f"/api/chat/{id}/stream", headers=headers).status_code == 204


def test_a_client_that_keeps_reconnecting_misses_and_repeats_nothing(a, b, up, id):
    words = [f"{number} " for number in range(150)]
    up.script(Reply([*map(chunk, words), STOP, DONE], pause=0.005))
    stream, seen = a.begin(id, message="x"), []
    for replica in [b, a] * 8:
        seen += stream.until("text").seen
        stream = replica.resume(id, stream.drop())
    assert of(seen + stream.rest(), "text", "text") == words


def test_a_reloaded_page_gets_its_history_and_then_the_draft(a, either, up, id):
    reply, gate = held()
    up.script(reply)
    a.begin(id, message="x").until("text").drop()
    view = either.session(id)
    assert (view["running"], len(view["messages"])) == (True, 1)
    stream = either.resume(id, view["lastEventId"]).until("text")
    gate.set()
    assert of(stream.rest(), "text", "text") == ["One ", "two."]


def test_resuming_never_skips_the_end_of_an_earlier_turn(a, b, up, id):
    up.script(says("a", "b"))
    first, second = a.turn(id, message="1"), a.turn(id, message="2")
    assert b.resume(id, 2).rest() == first[2:]
    assert b.resume(id, first[-1]["#"]).rest() == second
    a.turn(id, message="3")
    late = b.get(f"/api/chat/{id}/stream", headers={"last-event-id": "2"})
    assert refusal(late) == (410, "events_expired")


def test_a_stop_closes_the_upstream_call(a, either, up, id):
    up.script(held()[0])
    stream = a.begin(id, message="x").until("text")
    assert either.stop(id).json() == {"stopped": True}
    assert ending(stream.rest()) == CANCELLED
    assert up.requests[0].peer_closed.wait(PATIENCE)
    assert either.said(id) == ["x"]


def test_a_new_message_replaces_only_a_turn_that_nobody_hears(a, b, either, up, id):
    up.script(held()[0], says("New."))
    first = a.begin(id, message="old").until("text")
    assert refusal(either.ask(id, message="new")) == (409, "turn_running")
    second = b.resume(id).until("text")
    first.drop()
    assert refusal(either.ask(id, message="new")) == (409, "turn_running")
    second.drop()
    assert ending(either.turn(id, message="new")) == COMPLETED
    assert up.requests[0].peer_closed.wait(PATIENCE)
    assert either.said(id) == ["old", "new", "New."]


def test_an_approval_sent_many_times_at_once_runs_its_tool_once(site, a, b, up, id):
    up.script(calls("refund", id), says("Done."))
    a.turn(id, message="x")
    with ThreadPoolExecutor(6) as pool:
        replies = list(pool.map(lambda to: to.ask(id, approval=APPROVE), [a, b] * 3))
    assert sorted(reply.status_code for reply in replies) == [200] + [409] * 5
    assert site.runs(id) == 1


def test_a_turn_whose_lease_has_lapsed_runs_no_tool(site, a, b, up, id):
    gate = threading.Event()
    up.script(replace(calls("lookup", id), head_gate=gate))
    stream = a.begin(id, message="x").until("progress")
    lapse = sessions.update().where(sessions.c.id == id).values(lease_until=1)
    with closing(Database(site.database, "sessions")) as database:
        database.transact(lambda connection: connection.execute(lapse), writes=True)
    gate.set()
    assert ending(stream.rest()) == FAILED
    assert (site.runs(id), b.said(id)) == (0, ["x"])


def test_editing_and_regenerating_cut_the_history_back(a, b, up, id):
    up.script(says("A"), fails(400), says("B"), says("C"))
    a.turn(id, message="one", messageId="m1")
    b.turn(id, message="two")
    assert [note["position"] for note in a.session(id)["notes"]] == [3]
    a.turn(id, regenerate=True)
    assert (b.said(id), b.session(id)["notes"]) == (["one", "A", "two", "B"], [])
    assert refusal(b.ask(id, message="again", messageId="m1")) == (409, "stale_request")
    b.turn(id, message="uno", replaces="m1")
    assert (a.said(id), a.session(id)["title"]) == (["uno", "C"], "uno")


@pytest.mark.parametrize(
    ("text", "kept"),
    [("a\0b", "a\0b"), ("a\ud83db", "a\ufffdb"), ("😀 '%s :x\u2028\\", "😀 '%s :x\u2028\\")],
    ids=["nul", "surrogate", "punctuation"],
)
def test_odd_text_is_kept(a, b, up, text, kept):
    up.script(says(text))
    id = f"{unique()} ø?%'"
    assert ending(a.turn(id, message=text)) == COMPLETED
    assert b.said(quote(id)) == [kept, kept]
    assert b.get("/api/sessions/a%00b").status_code == 404


def test_sessions_are_listed_in_pages_and_deleted(a, b, up):
    up.script(says("Hi."), says("Hi."), held()[0])
    ids = [unique() for _ in range(3)]
    a.turn(ids[0], message="First")
    a.turn(ids[1], message="Second")
    stream = a.begin(ids[2], message="Third").until("text")
    page = b.get("/api/sessions?limit=2").json()
    shown = [(s["title"], s["running"]) for s in page["sessions"]]
    assert shown == [("Third", True), ("Second", False)]
    assert b.get(f"/api/sessions?before={page['next']}").json()["sessions"][0]["id"] == ids[0]
    assert b.delete(f"/api/sessions/{ids[2]}").status_code == 204
    assert ending(stream.rest()) == CANCELLED
    assert refusal(a.get(f"/api/sessions/{ids[2]}")) == (404, "unknown_session")


def test_after_kill_9_nothing_done_is_lost_and_no_tool_runs_again(site, b, up):
    done, waiting, speaking, working = (unique() for _ in range(4))
    up.script(calls("refund", waiting), held()[0], calls("hang", working), says("Kept."))
    with site.serve() as doomed:
        doomed.turn(waiting, message="x")
        streams = [doomed.begin(speaking, message="x").until("text")]
        streams.append(doomed.begin(working, message="x").until("tool_use"))
        eventually(lambda: site.runs(working))
        assert ending(doomed.turn(done, message="x")) == COMPLETED
        doomed.service.process.kill()
        after, _ = [stream.drop() for stream in streams]

    assert b.said(done) == ["x", "Kept."]
    rest = b.resume(speaking, after).rest()
    assert (ending(rest), of(rest, "text", "text")) == (FAILED, [])
    assert "interrupted" in rest[-1]["error"]["message"]
    assert b.said(speaking) == ["x"]
    for id in (speaking, working):
        assert ending(b.turn(id, message="Go on")) == COMPLETED
    assert "may or may not have run" in up.requests[-1].json()["messages"][3]["content"]
    assert ending(b.turn(waiting, approval=APPROVE)) == COMPLETED
    assert (site.runs(working), site.runs(waiting)) == (1, 1)


def test_sigterm_ends_a_turn_with_an_error_that_is_stored(site, b, up, id):
    up.script(held()[0])
    with site.serve() as leaving:
        stream = leaving.begin(id, message="x").until("text")
        leaving.service.process.send_signal(signal.SIGTERM)
        assert ending(stream.rest()) == FAILED
    view = b.session(id)
    assert not view["running"]
    assert "shut down" in view["notes"][0]["event"]["error"]["message"]


def test_workers_share_sessions(tmp_path, up, id):
    reply, gate = held()
    up.script(reply)
    with Site(tmp_path, up).serve("--workers", 2) as chat:
        first = chat.begin(id, message="x").until("text")
        others = [chat.resume(id) for _ in range(8)]
        assert refusal(chat.ask(id, message="y")) == (409, "turn_running")
        gate.set()
        events = first.rest()
        assert all(other.rest() == events for other in others)
        assert chat.service.total("turns_total", outcome="completed") == 1


def test_a_lost_database_harms_no_relay_and_lets_no_done_out(tmp_path, up, id):
    def relays():
        return chat.post(f"/openai{CHAT}", json=question()).text.endswith(DONE.decode())

    reply, gate = held()
    up.script(says("Hi."), reply, says("Hi."))
    with Postgres() as postgres:
        site = Site(tmp_path, up, SETTINGS, postgres.new_database().replace("@", ":hunter2@"))
        postgres.stop()
        with site.serve() as chat:
            assert refusal(chat.ask(id, message="x")) == (503, "database_unavailable")
            assert relays()
            postgres.start()
            stream = chat.begin(id, message="x").until("text")
            postgres.stop()
            gate.set()
            assert ending(stream.rest()) == FAILED
            assert relays()
            postgres.start()
            assert ending(chat.turn(id, message="y")) == COMPLETED
            assert chat.said(id) == ["x", "y", "Hi."]
            assert "hunter2" not in chat.service.stderr


def test_retention_deletes_old_sessions(tmp_path, up, id):
    up.script(says("Hi."))
    with Site(tmp_path, up, "session_retention_days = 0.00001").serve() as chat:
        assert ending(chat.turn(id, message="x")) == COMPLETED
        eventually(lambda: chat.get(f"/api/sessions/{id}").status_code == 404)
