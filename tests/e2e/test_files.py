"""Files in the service, on SQLite and on PostgreSQL: stored once, loaded when sent, and served."""

import base64
import json
import random
import re
import time
from contextlib import closing, contextmanager
from pathlib import Path

import httpx
import jwt
import pytest
import sqlalchemy as sql

from lastword.api.history import LEFT_OUT
from lastword.chat.store import tables
from lastword.chat.store.files import BATCH_FILES
from lastword.chat.store.references import PIECE_BYTES
from lastword_harness.content.files import data_url
from tests.e2e.conftest import unique
from tests.e2e.hosted import (
    APPROVE,
    COMPLETED,
    FAILED,
    Client,
    Site,
    calls,
    calls_with,
    ending,
    fails,
    held,
    of,
    refusal,
    says,
)
from tests.e2e.shop_agent import PIXEL
from tests.support.postgres import DATABASES

pytestmark = pytest.mark.slow

SECRET, TOKEN = "s" * 32, "t" * 32
PNG = f"data:image/png;base64,{PIXEL}"
PDF_BYTES = b"%PDF-" + random.Random(0).randbytes(2 * PIECE_BYTES)
PDF = data_url(PDF_BYTES, "application/pdf")
INVOICE = {"url": PDF, "name": "invoice.pdf"}
FORMAT_0001 = Path(__file__).parents[1] / "app" / "sessions_format_0001"
MORE_TOOLS = f"""
import base64


def paint(label: str) -> bytes:
    return b"\\x89PNG" + bytes(1 << 20)


def draw(label: str) -> bytes:
    return base64.b64decode("{PIXEL}")
"""
MORE_AGENTS = """
[agents.artist]
public = true
model = "local/m"
tools = ["tools.py:draw", "tools.py:paint", "tools.py:refund"]
needs_approval = ["refund"]

[agents.patron]
model = "local/m"
delegates = ["artist"]

[agents.narrow]
model = "local/m"
context_tokens = 400
summarise = false

[agents.forgetful]
model = "local/m"
context_tokens = 400
"""


def new_site(request, kind, folder, provider, settings=""):
    url = kind == "postgresql" and request.getfixturevalue("postgres").new_database()
    site = Site(folder, provider, settings, url)
    for name, more in (("tools.py", MORE_TOOLS), ("site.toml", MORE_AGENTS)):
        with (folder / name).open("a") as file:
            file.write(more)
    return site


@pytest.fixture(scope="module", params=DATABASES)
def site(request, tmp_path_factory, provider):
    settings = f'jwt_secret = "{SECRET}"\naccess_tokens = ["{TOKEN}"]'
    return new_site(request, request.param, tmp_path_factory.mktemp("site"), provider, settings)


@contextmanager
def serving(site):
    with site.serve() as chat:
        chat.headers["x-lastword-token"] = TOKEN
        yield chat


@pytest.fixture(scope="module")
def chat(site):
    with serving(site) as chat:
        yield chat


@pytest.fixture(scope="module")
def other(site):
    """Another process, which knows only what is stored."""
    with serving(site) as chat:
        yield chat


@contextmanager
def connected(site):
    engine = sql.create_engine(site.database.replace("postgresql:", "postgresql+psycopg:"))
    with engine.begin() as connection:
        yield connection
    engine.dispose()


def own(table, id):
    keys = sql.select(tables.sessions.c.key).where(tables.sessions.c.id == id)
    return table.c.session.in_(keys)


def stored(site, id):
    """The bytes of a session's files, and the text of all else."""
    with connected(site) as connection:
        pieces = connection.scalars(sql.select(tables.files.c.data).where(own(tables.files, id)))
        size = sum(map(len, pieces))
        queries = [
            table.select().where(own(table, id)) for table in (tables.messages, tables.events)
        ]
        queries.append(tables.sessions.select().where(tables.sessions.c.id == id))
        return size, str([tuple(row) for query in queries for row in connection.execute(query)])


def links(chat, id):
    shown = chat.get(f"/api/sessions/{id}?files=links").json()
    return [part["url"] for part in shown["messages"][0]["content"] if "url" in part]


def sent(up):
    return up.requests[-1].body.decode()


def test_a_file_is_stored_once_and_reaches_the_model_and_clients_whole(site, chat, other, up):
    id = unique()
    up.script(says("Yes."))
    first = chat.turn(id, message="See", images=[PNG], files=[INVOICE])
    file = {"type": "file", "mediaType": "application/pdf", **INVOICE, "size": len(PDF_BYTES)}
    parts = [{"type": "image", "url": PNG}, file]
    assert of(first, "message", "parts") == of(other.resume(id, 0).rest(), "message", "parts")
    assert of(first, "message", "parts") == [parts]
    whole = chat.ask(id, message="Again", files=[PDF], stream=False).json()
    assert whole["events"][0]["parts"][0]["url"] == PDF
    assert ending(other.turn(id, regenerate=True)) == COMPLETED
    assert (sent(up).count(PDF), sent(up).count(PNG)) == (2, 1)
    assert other.said(id)[0][1:] == parts

    size, rest = stored(site, id)
    assert (size, "base64" in rest) == (len(PDF_BYTES) + len(base64.b64decode(PIXEL)), False)


def test_many_small_files_around_a_large_one_keep_their_order(chat, other, up):
    id, small = unique(), [data_url(b"<%d>" % n, "text/plain") for n in range(BATCH_FILES + 9)]
    urls = [*small, PDF, small[0], PNG, PNG]
    up.script(says("Yes."))
    [parts] = of(chat.turn(id, message="See", files=urls), "message", "parts")
    assert [part["url"] for part in parts] == [p["url"] for p in other.said(id)[0][1:]] == urls
    other.turn(id, message="Again")
    assert re.findall(r"<(\d+)>", sent(up)) == [*map(str, range(len(small))), "0"]


def test_a_browser_tools_image_is_stored_and_reaches_the_model(site, chat, up):
    id, asked = unique(), {"id": "m", "role": "user", "content": "Where?"}
    source = {"type": "data", "value": PIXEL, "mimeType": "image/png"}
    parts = [{"type": "text", "text": "Oslo"}]
    parts += [{"type": kind, "source": source} for kind in ("image", "video")]
    parts.append({"type": "image", "source": source | {"value": LEFT_OUT}})
    result = {"id": "t", "role": "tool", "toolCallId": "c1", "content": parts}
    up.script(calls("locate"), says("In Oslo."))
    for messages in ([asked], [asked, result]):
        chat.post("/api/chat", json={"threadId": id, "runId": "r", "messages": messages})
    words = chat.said(id)[2][0]["content"].split("\n\n")
    assert words == ["Oslo", "[Attached: image]", "[Not shown: video]", "[Not shown: image]"]
    assert (PNG in sent(up), PIXEL in stored(site, id)[1]) == (True, False)


def test_a_file_that_is_not_sent_is_not_read(site, chat, up):
    id = unique()
    up.script(says("Yes."))
    chat.turn(id, agent="narrow", message="See", files=[INVOICE])
    with connected(site) as connection:
        assert connection.execute(tables.files.delete().where(own(tables.files, id))).rowcount
    assert ending(chat.turn(id, message="And now?")) == COMPLETED
    run = {"threadId": id, "runId": "r", "messages": [{"id": "m", "role": "user", "content": "x"}]}
    assert "RUN_FINISHED" in chat.post("/api/chat", json=run).text
    assert len(links(chat, id)) == 1
    with pytest.raises(httpx.RemoteProtocolError):  # and not a file that is silently empty
        chat.session(id)


def test_a_file_outlives_its_message_and_goes_with_its_session(site, chat, up):
    id = unique()
    up.script(says("Yes."))
    chat.turn(id, message="See", messageId="m", files=[INVOICE])
    [link] = links(chat, id)
    chat.turn(id, message="Look", replaces="m", messageId="m", files=[chat.service.url + link])
    assert PDF in sent(up)
    assert refusal(chat.ask(unique(), message="Look", files=[link])) == (400, "invalid_request")
    chat.turn(id, message="Never mind", replaces="m")
    assert chat.get(link).content == PDF_BYTES
    with connected(site) as connection:
        key = connection.scalar(sql.select(tables.files.c.session).where(own(tables.files, id)))
    chat.delete(f"/api/sessions/{id}")
    assert refusal(chat.get(link)) == (404, "unknown_file")
    with connected(site) as connection:
        assert not connection.execute(
            tables.files.select().where(tables.files.c.session == key)
        ).all()


@pytest.mark.parametrize("agent", ["artist", "patron"])
def test_a_tools_file_waits_apart_for_an_approval(site, chat, other, up, agent):
    id, delegates = unique(), [calls_with("artist", task="Draw.")] * (agent == "patron")
    up.script(*delegates, calls("draw"), calls("refund"), says("Done."))
    seen = chat.turn(id, agent=agent, message="Go")
    assert of(seen, "tool_result", "files") == [[{"type": "image", "url": PNG}]]
    size, rest = stored(site, id)
    assert (size > 0, PIXEL in rest) == (True, False)
    up.requests.clear()
    [asked] = of(seen, "approval_request", "id")
    assert ending(other.turn(id, approval={"id": asked, "approved": True})) == COMPLETED
    assert PNG in up.requests[0].body.decode()


def test_a_tools_file_counts_for_as_long_as_its_turn_runs(request, tmp_path, provider, up):
    settings = 'max_request_total_bytes = "6MiB"\nqueue_timeout = 0.2'
    reply, gate = held()
    up.script(*[calls("paint"), reply] * 2, calls("paint"), says("Done."))
    with new_site(request, "sqlite", tmp_path, provider, settings).serve() as chat:
        running = [chat.begin(id, agent="artist", message="Go").until("text") for id in "ab"]
        refused = chat.turn("c", agent="artist", message="Go")[-1]
        gate.set()
        assert "max_request_total_bytes" in refused["error"]["message"]
        assert [ending(stream.rest()) for stream in running] == [COMPLETED] * 2
        assert ending(chat.turn("c", message="Go on")) == COMPLETED


def test_a_file_is_served_only_to_its_owner(chat, up):
    def user(name):
        token = jwt.encode({"sub": name, "exp": time.time() + 600}, SECRET)
        return closing(Client(chat.service, headers={"x-lastword-token": token}))

    up.script(says("Yes."))
    with user("ann") as ann, user("bob") as bob, Client(chat.service) as nobody:
        id = f"é ?#%{unique()}"
        asked = {"sessionId": id, "message": "", "files": [INVOICE], "stream": False}
        link = ann.post("/api/chat?files=links", json=asked).json()["events"][0]["parts"][0]["url"]
        bob.turn(id, message="Mine has the same id.")
        assert ann.get(link).content == PDF_BYTES
        assert refusal(bob.get(link)) == refusal(chat.get(link)) == (404, "unknown_file")
        assert refusal(nobody.get(link)) == (401, "token_required")
        for odd in ("%00/files/a", "s/files/%00"):
            assert refusal(ann.get(f"/api/sessions/{odd}")) == (404, "unknown_file")


PAGE = base64.b64encode(b"<script>alert(1)</script>").decode()
TEXT = "text/plain; charset=utf-8"


@pytest.mark.parametrize(
    ("given", "kind", "disposition"),
    [
        ({"images": [PNG]}, "image/png", 'inline; filename="file.png"'),
        ({"files": [INVOICE]}, "application/pdf", 'attachment; filename="invoice.pdf"'),
        (
            {"images": [f"data:image/svg+xml;base64,{PAGE}"]},
            "application/octet-stream",
            'attachment; filename="file.bin"',
        ),
        (
            {"files": [{"url": f"data:text/html;base64,{PAGE}", "name": "a.html"}]},
            TEXT,
            'attachment; filename="a.html.txt"',
        ),
        (
            {"files": [{"url": "data:,a", "name": '../é"\0;\u202e\r\nx: y.csv'}]},
            TEXT,
            "attachment; filename=\"______ x_ y.csv\"; filename*=UTF-8''_%C3%A9__%3B_%20x_%20y.csv",
        ),
    ],
    ids=["png", "pdf", "svg", "html", "odd name"],
)
def test_a_file_is_never_served_as_a_page(chat, up, given, kind, disposition):
    id = unique()
    up.script(says("Yes."))
    chat.turn(id, message="See", **given)
    headers = chat.get(*links(chat, id)).raise_for_status().headers
    assert (headers["content-type"], headers["x-content-type-options"]) == (kind, "nosniff")
    assert headers["content-security-policy"] == "sandbox; default-src 'none'"
    assert headers["content-disposition"].startswith(disposition)


@pytest.mark.parametrize("file", ["data:application/zip;base64,UEsDBAAA", "lastword-file:a:1:b", 7])
def test_a_file_that_no_model_takes_is_refused_and_leaves_no_session(chat, file):
    id = unique()
    assert refusal(chat.ask(id, message="See", files=[file])) == (400, "invalid_request")
    assert refusal(chat.get(f"/api/sessions/{id}")) == (404, "unknown_session")


def test_a_file_that_the_model_refused_is_left_out_from_then_on(chat, other, up):
    id, refuses = unique(), fails(400, "This model takes no file.")
    up.script(lambda request: refuses if b"base64" in request.body else says("Yes."))
    assert ending(chat.turn(id, message="See", files=[INVOICE])) == FAILED
    assert ending(chat.turn(id, message="Then guess.")) == COMPLETED
    up.requests.clear()
    assert (ending(other.turn(id, message="And?")), len(up.requests)) == (COMPLETED, 1)


def test_a_summary_is_stored(chat, other, up):
    id = unique()
    up.script(says("Noted."), *[says("The order is 7.")] * 2, says("Yes."))
    chat.turn(id, agent="forgetful", message="Order 7. " * 100)
    chat.turn(id, message="Sure? " * 20)
    up.requests.clear()
    other.turn(id, message="Which?")
    assert (len(up.requests), "The order is 7." in sent(up)) == (1, True)


def test_a_learnt_limit_is_stored(chat, other, up):
    id, too_long = unique(), fails(400, "This model's maximum context length is 8192 tokens.")
    up.script(lambda request: too_long if len(request.body) > 30_000 else says("Yes."))
    for _ in range(4):
        assert ending(chat.turn(id, message="x" * 9000)) == COMPLETED
    assert ending(other.turn(id, message="x" * 9000)) == COMPLETED
    assert sum(len(request.body) > 30_000 for request in up.requests) == 1


@pytest.mark.parametrize("kind", DATABASES)
def test_the_releases_database_opens_whole(request, tmp_path, provider, up, kind):
    site = new_site(request, kind, tmp_path, provider)
    with connected(site) as connection:
        for name in (f"{FORMAT_0001}.sql", f"{FORMAT_0001}_images.sql"):
            for statement in Path(name).read_text("utf-8").split(";\n")[:-1]:
                connection.exec_driver_sql(statement)
    with site.serve() as chat:
        for form, answer in json.loads(Path(f"{FORMAT_0001}_images.json").read_text()).items():
            shown = chat.get(f"/api/sessions/photos?format={form}").json()
            times = {key: pytest.approx(answer[key]) for key in ("createdAt", "updatedAt")}
            assert shown == answer | times | {"waiting": True}
        size, rest = stored(site, "photos")
        assert (size, rest.count("lastword-file:")) == (len(base64.b64decode(PIXEL)), 2)
        up.script(says("Refunded."))
        assert (ending(chat.turn("photos", approval=APPROVE)), site.runs("7")) == (COMPLETED, 1)
        assert sent(up).count(PNG) == 2
