"""What a chat can cost at worst. The service runs under a cap on its memory."""

import gzip
import json
import secrets
import sqlite3
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

import psycopg
import pytest

from lastword.api.history import LEFT_OUT
from lastword.database import connection as store
from lastword_harness.content.statuses import INTERRUPTED
from tests.e2e.conftest import DONE, chunk, event, reply_on, unique, wire
from tests.e2e.hosted import COMPLETED, Site, ending, held, of, refusal, says
from tests.support.service import eventually
from tests.support.upstream import Reply

resource = pytest.importorskip("resource")
pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(sys.platform != "linux", reason="uses prlimit and /proc"),
]

MB = 1 << 20
PHOTO = "data:image/jpeg;base64," + "A" * 2_000_000  # of 1.5 MB


@contextmanager
def capped(folder, provider, settings="", database=None):
    with Site(folder, provider, settings, database).serve() as chat:
        resource.prlimit(chat.service.process.pid, resource.RLIMIT_DATA, (700 * MB,) * 2)
        yield chat


@pytest.fixture(scope="module")
def chat(tmp_path_factory, provider):
    with capped(tmp_path_factory.mktemp("site"), provider) as chat:
        yield chat


def new_photos(count):
    """Each is different, as a session keeps the same file only once."""
    return [PHOTO[:-32] + secrets.token_hex(16) for _ in range(count)]


def calling(tool, *arguments):
    names = [tool] * len(arguments) if isinstance(tool, str) else tool
    calls = [
        {"index": n, "id": f"c{n}", "function": {"name": names[n], "arguments": text}}
        for n, text in enumerate(arguments)
    ]
    choice = {"index": 0, "delta": {"tool_calls": calls}, "finish_reason": "tool_calls"}
    return Reply([event({"object": "chat.completion.chunk", "choices": [choice]}), DONE])


@pytest.mark.parametrize("depth", [150, 600])
def test_deep_arguments_end_the_turn_and_the_session_goes_on(chat, up, depth):
    id = unique()
    up.script(calling("whoami", '{"label": ' + "[" * depth + "]" * depth + "}"))
    assert ending(chat.turn(id, message="Go")) == ("error", "invalid")
    up.script(says("Hi."))
    assert ending(chat.turn(id, message="Again")) == COMPLETED


@pytest.mark.parametrize("photos", [[1] * 10 + [0] * 40, [16, 0, 0]], ids=["ten", "at once"])
def test_a_photo_session_gives_its_memory_back(tmp_path, provider, up, photos):
    with capped(tmp_path, provider) as chat:
        start, id = chat.service.measured("status", "VmRSS"), unique()
        for count in photos:
            up.script(says("Yes."))
            up.requests.clear()
            assert ending(chat.turn(id, message="Look", images=new_photos(count))) == COMPLETED
        eventually(lambda: chat.service.measured("status", "VmRSS") - start < 100_000)


def test_what_a_round_writes_is_linear_in_its_calls(chat, up):
    def written(count):
        before = chat.service.measured("io", "wchar")
        up.script(calling("whoami", *[f'{{"label": "{"x" * 500}"}}'] * count), says("Done."))
        seen = chat.turn(unique(), message="Go")
        assert (ending(seen), len(of(seen, "tool_result", "id"))) == (COMPLETED, count)
        return chat.service.measured("io", "wchar") - before

    few, many = written(50), written(500)
    assert many < min(15 * few, 30 * MB)


def test_results_of_half_a_round_are_read_back_and_survive_a_crash(tmp_path, provider, up):
    site, id = Site(tmp_path, provider, "turn_lease = 1"), unique()
    up.script(calling(["lookup", "lookup", "hang"], *['{"label": "x"}'] * 3))
    with site.serve() as chat:
        stream = chat.begin(id, message="Go").until("tool_result").until("tool_result")
        shown = chat.session(id)
        assert [result["content"] for result in shown["pending"]["results"]] == ["shipped"] * 2
        assert shown["lastEventId"] == stream.drop()
        chat.service.process.kill()
    with site.serve() as chat:
        eventually(lambda: not chat.session(id)["running"])
        assert [r["content"] for r in chat.said(id)[-1]] == ["shipped", "shipped", INTERRUPTED]


def run_with(chat, *schemas):
    tools = [{"name": f"t{n}", "parameters": schema} for n, schema in enumerate(schemas)]
    messages = [{"id": "m", "role": "user", "content": "Go"}]
    body = {"threadId": unique(), "runId": "r", "messages": messages, "tools": tools}
    return chat.post("/api/chat", json=body)


def properties(count):
    return {"properties": {f"p{n}": {"type": "string"} for n in range(count)}}


def assert_refused(chat, reply, status, limit):
    assert (reply.status_code, limit in reply.text) == (status, True), reply.text
    assert chat.service.total("refusals_total", limit=limit) >= 1


def test_a_schema_of_70_000_properties_is_refused(chat, up):
    assert_refused(chat, run_with(chat, properties(70_000)), 413, "max_schema_values")
    assert up.requests == []


def test_256_small_tools_and_a_large_one_are_served(chat, up):
    up.script(says("Hi."))
    assert "RUN_FINISHED" in run_with(chat, *[properties(2)] * 255, properties(500)).text
    assert len(up.requests[-1].json()["tools"]) > 256


@pytest.mark.parametrize(
    "schema",
    [
        {"required": 1},
        {**properties(500), "required": 1},
        {"properties": {"x": {"pattern": "("}}},
        {"$schema": []},
    ],
    ids=["small", "large", "pattern", "dialect"],
)
def test_a_pages_invalid_schema_is_refused(chat, schema):
    reply = run_with(chat, {}, schema)
    assert (reply.status_code, "tools.1: tool t1: input_schema" in reply.text) == (400, True)


def test_a_schema_that_takes_too_long_to_check_is_refused(tmp_path, provider):
    unique_items = {"enum": [{"n": n} for n in range(20_000)]}
    schema = {"$schema": "http://json-schema.org/draft-04/schema#", **unique_items}
    with capped(tmp_path, provider, "schema_check_timeout = 0.5") as chat:
        assert_refused(chat, run_with(chat, schema), 503, "schema_check_timeout")


def test_a_pages_pattern_that_backtracks_ends_in_an_error_result(chat, up):
    up.script(calling("t0", '{"x": "' + "a" * 57 + '!"}'), says("Sorry."))
    reply = run_with(chat, {"properties": {"x": {"pattern": r"^(\w+\s?)*$"}}})
    assert "input_check_timeout (2 s)" in up.requests[-1].json()["messages"][-1]["content"]
    assert "RUN_FINISHED" in reply.text


def use_chat(id, *photos_of_each):
    def parts(photos):
        files = [{"type": "file", "mediaType": "image/jpeg", "url": url} for url in photos]
        return [*files, {"type": "text", "text": 'Say "\\"'}]

    said = [
        {"id": f"m{n}", "role": "user", "parts": parts(p)} for n, p in enumerate(photos_of_each)
    ]
    return {"id": id, "messages": said}


def ag_ui(id, *photos_of_each):
    def parts(photos):
        jpeg = {"type": "data", "mimeType": "image/jpeg"}
        files = [{"type": "image", "source": {**jpeg, "value": url[23:]}} for url in photos]
        return [*files, {"type": "text", "text": 'Say "\\"'}]

    said = [
        {"id": f"m{n}", "role": "user", "content": parts(p)} for n, p in enumerate(photos_of_each)
    ]
    return {"threadId": id, "runId": "r", "messages": said}


@pytest.mark.parametrize("client", [use_chat, ag_ui])
def test_a_history_of_20_photos_does_not_stop_the_chat(chat, up, client):
    id = unique()
    up.script(Reply([chunk("A draft that breaks")]), says("Yes."))
    reply = chat.post("/api/chat", json=client(id, *[[PHOTO]] * 21))
    assert (reply.status_code, LEFT_OUT in reply.text) == (200, False)
    asked = [{"type": "text", "text": 'Say "\\"'}, {"type": "image", "url": PHOTO}]
    assert chat.said(id) == [asked, "Yes."]


@pytest.mark.parametrize("client", [use_chat, ag_ui])
def test_no_image_of_the_new_message_is_left_out(chat, up, client):
    reply = chat.post("/api/chat", json=client(unique(), [PHOTO], [PHOTO] * 17))
    assert_refused(chat, reply, 413, "max_chat_bytes")
    assert up.requests == []


@pytest.mark.parametrize("client", [use_chat, ag_ui])
def test_tools_files_in_the_history_do_not_stop_an_approval(chat, up, client):
    id = unique()
    up.script(calling("refund", '{"label": "x"}'), says("Paid."))
    chat.post("/api/chat", json=client(id, [PHOTO]))
    body = client(id, [PHOTO], [PHOTO] * 17)
    last = body["messages"][-1]
    last["role"] = "assistant" if client is use_chat else "tool"
    decided = {"toolCallId": "c0", "state": "approval-responded", "approval": {"approved": True}}
    last.get("parts", []).append({"type": "tool-refund", **decided})
    body["resume"] = [{"interruptId": "c0", "status": "resolved", "payload": True}]
    assert "Paid." in chat.post("/api/chat", json=body).text


def test_a_history_has_a_limit_too(chat):
    with (
        wire(chat.service, "POST /api/chat", [f"content-length: {2 << 30}"]) as sock,
        reply_on(sock) as reply,
    ):
        assert (reply.status, b"max_chat_history_bytes" in reply.read()) == (413, True)


def test_too_many_messages_or_images_are_refused(chat):
    many = {"id": "s", "messages": [{"id": "m", "role": "user", "parts": []}] * 70_000}
    assert_refused(chat, chat.post("/api/chat", json=many), 413, "max_chat_fields")
    reply = chat.ask(unique(), message="Look", images=["http://a"] * 4001)
    assert_refused(chat, reply, 413, "max_message_images")


def test_a_body_that_nests_too_deep_is_counted(chat):
    reply = chat.post("/api/chat", content=b'{"message": %b}' % (b"[" * 200 + b"]" * 200))
    assert (reply.status_code, chat.service.total("refusals_total", limit="nesting")) == (400, 1)


def test_a_stop_and_a_delete_read_no_messages(tmp_path, provider, up):
    up.script(says("Hi"))
    with capped(tmp_path, provider) as chat:
        chat.turn("s", message="x")
        with closing(sqlite3.connect(tmp_path / "sessions.db")) as database, database:
            database.execute("UPDATE lastword_messages SET body = 'unreadable'")
        assert chat.stop("s").json() == {"stopped": False}
        assert chat.delete("/api/sessions/s").status_code == 204


def test_what_could_not_be_built_in_one_step_is_refused(chat):
    reply = chat.ask(unique(), message="Hi", input=dict.fromkeys(range(200_001)))
    assert_refused(chat, reply, 413, "max_chat_fields")
    reply = chat.ask(unique(), message="Hi", input="😀" + "a" * 10_000_000)
    assert (reply.status_code, chat.service.total("refusals_total", limit="string_length")) == (
        413,
        1,
    )


def test_a_long_message_reaches_the_model_the_page_and_the_store_whole(chat, up):
    id, text = unique(), 'é"\n😀\\' * 70_000
    up.script(says("Yes."))
    seen = chat.turn(id, message=text, images=[PHOTO] * 2)
    sent = up.requests[-1].json()["messages"][-1]["content"]
    assert [sent[0]["text"], *of(seen, "message", "text"), chat.said(id)[0][0]["text"]] == [
        text
    ] * 3


@pytest.mark.parametrize("tail", ["NaN", "1e999", "[" * 200 + "]" * 200, "[" * 5000, "]"], ids=len)
def test_a_large_body_is_judged_like_a_small_one(chat, tail):
    body = f'{{"message": "Hi", "pad": "{"x " * 200_000}", "input": {tail}}}'
    assert chat.post("/api/chat", content=body).status_code == 400


def post_gzip(chat, body):
    packed = gzip.compress(json.dumps(body).encode(), 1)
    return chat.post("/api/chat", content=packed, headers={"content-encoding": "gzip"})


def test_a_compressed_body_has_the_limits_of_a_plain_one(chat, up):
    up.script(says("Yes."))
    assert "Yes." in post_gzip(chat, use_chat(unique(), *[[PHOTO]] * 21)).text
    assert_refused(chat, post_gzip(chat, {"message": "x " * (17 * MB)}), 413, "max_chat_bytes")


def test_a_burst_of_turns_with_photos_waits_its_turn(tmp_path, provider, up):
    up.script(says("Yes."))

    def ask(_):
        outcome = ending(chat.turn(unique(), message="Look", images=new_photos(10)))
        up.requests.clear()
        return outcome

    settings = 'max_request_total_bytes = "128MiB"\nturn_lease = 60'
    with capped(tmp_path, provider, settings) as chat, ThreadPoolExecutor(24) as pool:
        assert list(pool.map(ask, range(24))) == [COMPLETED] * 24


@pytest.mark.parametrize("kind", ["sqlite", "postgresql"])
def test_a_session_counts_for_as_long_as_its_turn_runs(request, tmp_path, provider, up, kind):
    url = kind == "postgresql" and request.getfixturevalue("postgres").new_database()
    settings = 'max_request_total_bytes = "8MiB"\nqueue_timeout = 0.2'
    with capped(tmp_path, provider, settings, url) as chat:
        up.script(says("Yes."))
        for id in "abc":
            assert ending(chat.turn(id, message="Look", images=[PHOTO])) == COMPLETED
        assert ending(chat.turn("wordy", message="x" * 400_000)) == COMPLETED
        reply, gate = held()
        up.script(reply, reply, says("Yes."))
        for id in "ab":
            chat.begin(id, message="And?").until("text").drop()
        assert "max_request_total_bytes" in chat.turn("c", message="And?")[-1]["error"]["message"]
        for refused in (chat.ask("wordy", message="And?"), chat.get("/api/sessions/wordy")):
            assert_refused(chat, refused, 503, "max_request_total_bytes")
        assert ending(chat.turn("small", message="Hi")) == COMPLETED
        assert chat.stop("a").json() == {"stopped": True}
        assert chat.said("c")[0][1]["url"] == PHOTO
        gate.set()


@pytest.mark.parametrize("lock", ["lastword_sessions", "lastword_messages IN EXCLUSIVE MODE"])
def test_a_locked_table_is_a_503_and_no_hang(postgres, tmp_path, up, lock):
    up.script(says("Hello"))
    url = postgres.new_database()
    with capped(tmp_path, up, "", url) as chat, psycopg.connect(url) as locker:
        chat.turn("first", message="x")
        locker.execute(f"LOCK TABLE {lock}")
        chat.timeout = 30
        with ThreadPoolExecutor(30) as pool:  # far more than the database's threads
            replies = list(pool.map(lambda n: chat.ask(f"s{n}", message="x"), range(30)))
        assert {refusal(reply) for reply in replies} == {(503, "database_unavailable")}
        locker.rollback()
        assert ending(chat.turn("first", message="y")) == COMPLETED


async def test_a_start_outwaits_a_migration_and_a_request_does_not(postgres, monkeypatch):
    monkeypatch.setattr(store, "PATIENCE_SECONDS", 2)
    url = postgres.new_database()
    with (
        closing(store.Database(url, "sessions")) as starting,
        closing(store.Database(url, "sessions")) as serving,
        ThreadPoolExecutor(1) as pool,
        psycopg.connect(url) as migrator,
    ):
        migrator.execute("SELECT pg_advisory_xact_lock(%s)", [int.from_bytes(b"lastword")])
        start = pool.submit(starting.transact, lambda connection: "started", writes=False)
        eventually(lambda: migrator.execute("SELECT FROM pg_locks WHERE NOT granted").rowcount)
        for database in (serving, starting):
            with pytest.raises(store.DatabaseError):
                await database.read(lambda connection: None)
        migrator.rollback()
        assert start.result() == "started"
