"""/api/streams, on real servers with SQLite and with PostgreSQL."""

import json
import sqlite3
from contextlib import ExitStack, closing
from datetime import datetime, timedelta, timezone

import psycopg
import pytest
from jsonschema import Draft202012Validator

from tests.e2e.conftest import ANSWER, CHAT, DONE, STOP, WORD, chunk, question, unique
from tests.e2e.hosted import KEY, Site, refusal, says
from tests.support.postgres import DATABASES, Postgres
from tests.support.service import PATIENCE, eventually
from tests.support.upstream import Reply

STREAMS = "/api/streams"


@pytest.fixture(scope="module", params=DATABASES)
def site(request, tmp_path_factory, provider):
    url = request.param == "postgresql" and request.getfixturevalue("postgres").new_database()
    settings = 'mode = "observe"\nretries = 1\nretry_budget = 20\nallow_hold = true'
    return Site(tmp_path_factory.mktemp("site"), provider, settings, url)


@pytest.fixture(scope="module")
def api(site):
    with site.serve() as api:
        yield api


def relay(api, model="m", upstream="openai", **headers):
    headers = {f"x-lastword-{name}": value for name, value in headers.items()}
    reply = api.post(f"/{upstream}{CHAT}", json=question(model), headers=headers)
    assert reply.status_code == 200
    return reply.headers["x-lastword-stream-id"]


def ids(api, **query):
    return [s["id"] for s in api.get(STREAMS, params=query).raise_for_status().json()["streams"]]


def named(chunks, request_id):
    return Reply(chunks, headers={"content-type": "text/event-stream", "x-request-id": request_id})


def test_a_reply_can_be_looked_up_at_once_and_is_its_log_line(api, up):
    up.script(Reply(ANSWER))
    id = relay(api)
    assert api.get(f"{STREAMS}/{id.upper()}").json() == api.service.record(id)


def test_it_holds_no_content_and_no_key(site, api, up):
    up.script(Reply([chunk("private answer"), STOP, DONE]))
    messages = [{"role": "user", "content": "private question"}]
    api.post(
        f"/openai{CHAT}?key=private-query",
        json=question(messages=messages),
        headers={"authorization": "Bearer private-key"},
    )
    api.turn(unique(), message="private message")
    page = api.get(STREAMS, params={"limit": 2})
    assert [stream["source"] for stream in page.json()["streams"]] == ["agent", "relay"]
    stored = page.content
    if site.database.startswith("sqlite"):
        assert (site.folder / "sessions-streams.db").stat().st_mode & 0o077 == 0
        stored += b"".join(file.read_bytes() for file in site.folder.glob("sessions-streams.db*"))
        with closing(sqlite3.connect(site.folder / "sessions.db")) as sessions:
            assert not sessions.execute("PRAGMA table_info(lastword_streams)").fetchall()
    assert b"private" not in stored and KEY.encode() not in stored


def test_filters_paging_and_the_summary(api, up):
    model, caller, first = unique(), unique(), unique()
    up.script(Reply(ANSWER), Reply([WORD]), named([WORD], first), Reply(ANSWER))
    whole, cut = relay(api, model), relay(api, model, caller=caller)
    rescued, other = relay(api, model, mode="hold"), relay(api, model, "gemini")

    assert ids(api, model=model, upstream="gemini") == [other]
    assert ids(api, model=model, outcome="transport_closed") == ids(api, caller=caller) == [cut]
    assert ids(api, model=model, troubled=True) == [rescued, cut]
    assert ids(api, request_id=first) == [rescued]
    moment = datetime.fromisoformat(api.get(f"{STREAMS}/{cut}").json()["time"])
    elsewhere = moment.astimezone(timezone(timedelta(hours=5.5)))
    for spelt in (elsewhere.isoformat(), moment.isoformat()[:-6], moment.timestamp()):
        assert ids(api, model=model, since=spelt) == [other, rescued, cut]
        assert ids(api, model=model, until=spelt) == [whole]

    query = {"model": model, "limit": 2, "outcome": ["completed", "transport_closed"]}
    one = api.get(STREAMS, params=query).json()
    two = api.get(STREAMS, params=query | {"before": one["next"]}).json()
    assert [s["id"] for s in one["streams"] + two["streams"]] == [other, rescued, cut, whole]
    assert two["next"] is None

    for window, seconds in {"1h": 3600, "6h": 21_600, "24h": 86_400, "7d": 604_800}.items():
        summary = api.get(f"{STREAMS}/summary", params={"window": window}).json()
        counts = {"outcomes": {"completed": 2, "transport_closed": 1}, "rescued": 1}
        row = {"upstream": "openai", "model": model, "silent_failures": 2} | counts
        assert row in [{key: each[key] for key in row} for each in summary["models"]]
        assert len(summary["steps"]) * summary["step_seconds"] == seconds
        totals = [sum(sum(x["outcomes"].values()) for x in summary[k]) for k in ("steps", "models")]
        assert totals[0] == totals[1]
    assert summary["has_streams"] and summary["base_paths"]["openai"] == "/openai/v1"


@pytest.mark.parametrize(
    "model", ["\ud800", "a\0b", "".join(unique() for _ in range(999))], ids=len
)
def test_no_models_name_costs_a_record(api, up, model):
    up.script(Reply(ANSWER))
    reply = api.post(f"/openai{CHAT}", content=json.dumps(question(model)))
    assert ids(api, limit=1) == [reply.headers["x-lastword-stream-id"]]


def test_the_document_is_true_of_replies_and_refusals(api, up):
    document = api.get("/openapi.json").json()

    def check(status, path, id="", **request):
        reply = api.get(path.format(id=id), **request)
        assert reply.status_code == status, (request, reply.text)
        described = document["paths"][path]["get"]["responses"][str(status)]
        schema = described["content"]["application/json"]["schema"]
        Draft202012Validator(schema | {"components": document["components"]}).validate(reply.json())
        return reply.text

    up.script(Reply([WORD, b"data: {\n\n", STOP]))
    check(200, f"{STREAMS}/{{id}}", relay(api))
    api.get("/openai/v1/models"), api.get("/nowhere/v1/models")
    for id in ("0" * 24, "%00", "é"):
        check(404, f"{STREAMS}/{{id}}", id)
    for query in ({}, {"limit": 1}, {"since": "0001-01-01"}, {"until": "9999-12-31T23:59:59"}):
        check(200, STREAMS, params=query)
    for key, value in {"limit": 1001, "outcome": "fine", "since": "soon", "model": "\0"}.items():
        assert f"{key}: " in check(400, STREAMS, params={key: value})
    check(200, f"{STREAMS}/summary")
    check(400, f"{STREAMS}/summary", params={"window": "1y"})
    for path in (STREAMS, f"{STREAMS}/summary", f"{STREAMS}/{{id}}"):
        for header in ("origin", "host"):
            check(403, path, "0", headers={header: "example.com"})


def test_the_relay_works_while_the_log_is_locked(site, api, up):
    up.script(says("Hi."))
    relay(api), ids(api)
    with ExitStack() as locked:
        if site.database.startswith("sqlite"):
            file = sqlite3.connect(site.folder / "sessions-streams.db")
            locked.enter_context(closing(file)).execute("BEGIN EXCLUSIVE")
        else:
            locked.enter_context(psycopg.connect(site.database)).execute("LOCK lastword_streams")
        made = [relay(api) for _ in range(10)]
        assert api.turn(unique(), message="Hello.")[-1]["type"] == "done"
    eventually(lambda: set(made) <= set(ids(api)))
    assert api.service.total("dropped_records_total") == 0


@pytest.mark.slow
def test_other_processes_records_are_there_after_their_sigterm(site, api, up):
    up.script(Reply(ANSWER))
    model = unique()
    with site.serve("--workers", 2) as other:
        made = [relay(other, model) for _ in range(20)]
        other.service.process.terminate()
        assert other.service.process.wait(PATIENCE) == 0
    assert ids(api, model=model) == made[::-1]


@pytest.mark.slow
def test_a_database_that_comes_and_goes(tmp_path, provider, up):
    up.script(Reply(ANSWER))
    with Postgres() as postgres:
        site = Site(tmp_path, provider, database=postgres.new_database())
        postgres.stop()
        with site.serve() as api:
            lost = [relay(api) for _ in range(3)]
            eventually(lambda: api.service.total("dropped_records_total", sink="streams") == 3)
            assert refusal(api.get(STREAMS)) == (503, "database_unavailable")
            postgres.start()
            kept = relay(api)
            assert eventually(lambda: ids(api)) == [kept] and kept not in lost
            postgres.stop()
            relay(api)


def test_it_needs_a_token_and_can_be_turned_off(tmp_path, provider, up):
    up.script(Reply(ANSWER))
    token = unique()
    settings = f'stream_log = false\naccess_tokens = ["{token}"]'
    with Site(tmp_path, provider, settings).serve() as api:
        for path in (STREAMS, f"{STREAMS}/summary", f"{STREAMS}/{relay(api, token=token)}"):
            assert refusal(api.get(path)) == (401, "token_required")
            reply = api.get(path, headers={"x-lastword-token": token})
            assert refusal(reply) == (404, "no_stream_log")
    assert not list(tmp_path.glob("*-streams.db"))
