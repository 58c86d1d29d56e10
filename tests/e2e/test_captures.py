"""A reply that broke is captured, downloaded, judged and replayed to the same verdict."""

import json
import zlib
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from lastword.cli import main
from lastword.drill.dialects import DIALECTS
from lastword.net.budget import MemoryBudget
from lastword.records.captures.recording import CHUNK_BYTES, Recording
from tests.e2e.conftest import ANSWER, CHAT, DONE, JSON, STOP, WORD, chunk, event, question
from tests.support.drill import drill_request, running_drill
from tests.support.postgres import DATABASES
from tests.support.service import Service, eventually
from tests.support.upstream import Reply

KEY = "sk-the-clients-own-secret-key"
CONFIG = """
capture = "failures"
max_captures = 40
mode = "observe"
model = "picky/m"
retry_backoff = 0.001
[upstreams.drill]
base_url = "{drill}"
[upstreams.hasty]
base_url = "{drill}"
idle_timeout = 0.5
[upstreams.plain]
base_url = "{url}"
capture = "off"
[upstreams.picky]
base_url = "{url}"
fail_on = ["empty_answer"]
[upstreams.small]
base_url = "{url}"
max_capture_bytes = 1000
[upstreams.held]
base_url = "{url}"
mode = "hold"
retries = 2
"""


@pytest.fixture(scope="module", params=DATABASES)
def service(request, provider, drill):
    is_postgres = request.param == "postgresql"
    url = request.getfixturevalue("postgres").new_database() if is_postgres else "lastword.db"
    config = CONFIG.format(url=provider.url, drill=drill.url)
    with Service("--database", url, upstream=provider.url, config=config) as service:
        yield service


@pytest.fixture
def download(service, tmp_path):
    def download(reply, **query):
        id = service.record(reply)["id"]
        got = httpx.get(f"{service.url}/api/streams/{id}/capture", params=query)
        if got.status_code == 404:
            return None
        (path := tmp_path / f"{id}.capture.jsonl").write_bytes(got.raise_for_status().content)
        return path

    return download


@pytest.fixture
def judge(capsys):
    def judge(path, *flags):
        code = main(["audit", "--json", str(path), *flags])
        out, err = capsys.readouterr()
        return verdict(json.loads(out)) if code < 2 else err

    return judge


def verdict(report):
    found = [diagnostic["code"] for diagnostic in report["diagnostics"]]
    return report["outcome"], report["finish_cause"], report["event_count"], found


def replayed(path, send, request):
    """Through a Lastword of its own."""
    with (
        running_drill("--replay", path) as drill,
        Service("--idle-timeout=1", "--mode=observe", upstream=drill.url) as service,
    ):
        reply = send(**request | {"url": f"{service.url}/openai{request['url']}"})
        return reply, verdict(service.record(reply))


@pytest.mark.parametrize("dialect", DIALECTS)
@pytest.mark.parametrize("fault", ["cut", "reset"])
def test_every_dialects_capture_gets_the_same_verdict(
    service, send, download, judge, dialect, fault
):
    reply = send(**drill_request(f"{service.url}/drill", dialect, fault=fault))
    assert judge(download(reply)) == verdict(service.record(reply))


@pytest.mark.parametrize(
    ("fault", "meaning"),
    [("reset", "the connection broke"), ("error-event", "the provider reported an error")],
)
def test_a_break_is_not_put_into_the_providers_mouth(
    service, send, download, capsys, fault, meaning
):
    reply = send(**drill_request(f"{service.url}/drill", "openai-chat", fault=fault))
    main(["audit", str(download(reply))])
    assert f": error: {meaning}" in capsys.readouterr().out


@pytest.mark.parametrize("flag", ["--dialect=gemini", "--choices=2", "--offers-tools"])
def test_a_flag_that_a_capture_would_overrule_is_refused(service, send, download, judge, flag):
    reply = send(**drill_request(f"{service.url}/drill", "openai-chat", fault="reset"))
    assert f"leave out {flag.partition('=')[0]}" in judge(download(reply), flag)


@pytest.mark.parametrize(
    ("fault", "outcome"),
    [
        ("cut", "transport_closed"),
        pytest.param("reset", "error", marks=pytest.mark.slow),
        pytest.param("stall", "timeout", marks=pytest.mark.slow),
    ],
)
def test_a_break_under_load_is_replayed(service, send, download, judge, fault, outcome):
    def ask(n):
        upstream = "hasty" if n == 20 and fault == "stall" else "drill"
        wishes = {"fault": fault} if n == 20 else {"pause": 0.002}
        return send(**drill_request(f"{service.url}/{upstream}", "openai-chat", **wishes))

    with ThreadPoolExecutor(20) as pool:
        replies = list(pool.map(ask, range(40)))
    broken, whole = replies[20], replies[21]
    path, first = download(broken), verdict(service.record(broken))
    assert (first[0], judge(path), download(whole)) == (outcome, first, None)
    again, second = replayed(path, send, drill_request("", "openai-chat"))
    assert (second, again.body, again.broke) == (first, broken.body, broken.broke)
    assert again.headers["x-request-id"] == broken.headers["x-request-id"]


def test_a_body_that_stops_being_gzip_is_replayed_so(service, ask, up, send, download, judge):
    packer = zlib.compressobj(wbits=31)
    packed = packer.compress(WORD * 20) + packer.flush(zlib.Z_SYNC_FLUSH)
    up.script(
        Reply(service.one_by_one([packed, b"\xff" * 8]), headers={"content-encoding": "gzip"})
    )
    reply = ask()
    path, first = download(reply), verdict(service.record(reply))
    assert "Hello" in path.read_text()
    request = {"method": "POST", "url": CHAT, "json": question()}
    assert judge(path) == first == replayed(path, send, request)[1]
    assert "unexpected_body" in first[-1]


def test_it_has_no_request_and_no_key(service, ask, up, download):
    quoted = event({"error": {"message": f"Bad key {KEY}, or {KEY[::-1]}"}})
    at = quoted.index(KEY.encode()) + 9
    headers = {"set-cookie": "session=abc", "x-seen": KEY, "x-request-id": "r1"}
    up.script(Reply(service.one_by_one([WORD, quoted[:at], quoted[at:]]), headers=headers))
    secret = [{"role": "user", "content": "My diagnosis"}]
    path = f"{CHAT}?key={KEY[::-1]}"
    reply = ask(path=path, headers={"authorization": f"Bearer {KEY}"}, messages=secret)
    assert reply.body == WORD + quoted
    head, *chunks, _ = map(json.loads, (text := download(reply).read_text()).splitlines())
    assert [line["at"] for line in chunks] == sorted(line["at"] for line in chunks)
    body = "".join(line["text"] for line in chunks)
    assert body.encode() == WORD + quoted.replace(KEY.encode(), b"*" * len(KEY)).replace(
        KEY[::-1].encode(), b"*" * len(KEY)
    )
    assert not any(word in text for word in (KEY[:9], KEY[9:], "diagnosis", "abc"))
    assert ["x-request-id", "r1"] in head["headers"]


def test_a_key_is_masked_as_the_provider_writes_it(ask, up, download):
    up.script(
        Reply([rb'{"error": {"message": "Bad first/second+third, first\/second+third"}}'], 500)
    )
    assert "second" not in download(ask(path=f"{CHAT}?key=first%2Fsecond%2Bthird")).read_text()


def test_masking_an_aws_signature_spoils_no_event(service, send, download, judge):
    request = drill_request(f"{service.url}/drill", "bedrock-converse", fault="cut")
    request["headers"]["authorization"] = (
        "AWS4-HMAC-SHA256 Credential=AKIDEXAMPLE/20260101/us-east-1/bedrock/aws4_request, "
        f"SignedHeaders=content-type;host;x-amz-date, Signature={'a' * 64}"
    )
    reply = send(**request)
    assert judge(download(reply)) == verdict(service.record(reply))


def test_what_is_and_is_not_captured(service, ask, up, download, judge):
    up.script(Reply([WORD]))
    assert download(ask("plain")) is None
    for status, is_kept in ((400, False), (503, True)):
        up.script(Reply(['{"error": {"message": "No."}}'], status, JSON))
        assert (download(ask()) is not None) == is_kept
    up.script(Reply([STOP, DONE]))
    assert download(ask()) is None
    assert judge(download(ask("picky")))[0] == "invalid"  # by that upstream's own settings

    up.script(Reply([WORD, DONE]))
    assert judge(download(ask()), "--trust-done")[0] == "completed"


def test_each_attempt_of_a_rescued_request_and_an_agents_round(service, ask, up, download):
    up.script(Reply([chunk("First")]), Reply([chunk("Second")]), Reply(ANSWER))
    reply = ask("held")
    listed = f"{service.url}/api/streams/{service.record(reply)['id']}/captures"
    assert httpx.get(listed).json() == {"attempts": [1, 2]}
    assert "Second" in download(reply).read_text()
    assert "First" in download(reply, attempt=1).read_text()
    assert httpx.get(listed[:-1], headers={"origin": "https://page.example"}).status_code == 403

    up.script(Reply([chunk("Third")]), Reply(ANSWER))
    httpx.post(f"{service.url}/api/chat", json={"message": "Hi"})
    broken = eventually(lambda: [r for r in service.records() if r["source"] != "relay"])[0]
    assert "Third" in download(broken["id"]).read_text()


def test_a_long_reply_keeps_its_end_and_old_captures_go(service, ask, up, download, judge):
    up.script(Reply(service.one_by_one([chunk("First"), *[WORD] * 5, chunk("Last")])))
    oldest = ask("small")
    text = (path := download(oldest)).read_text()
    assert ("First" in text, "Last" in text) == (False, True)
    assert "max_capture_bytes. Its outcome was 'transport_closed'" in judge(path)
    up.script(Reply([WORD]))
    later = [ask() for _ in range(40)]
    eventually(lambda: download(later[-1]))
    assert (download(oldest), download(later[0]) is not None) == (None, True)


def test_a_file_as_people_save_it(ask, up, download, judge):
    up.script(Reply([chunk("Blåbær"), b"data: \xff"], ending="reset", pause=0.02))
    first = judge(path := download(ask()))
    lines = path.read_text().splitlines()
    path.write_text("\r\n".join(json.dumps(json.loads(x), indent=2) for x in lines), "utf-16")
    assert judge(path) == first
    path.write_text("\n".join(lines[:-1]))
    assert "lacks its last line" in judge(path)
    with pytest.raises(SystemExit, match="2"):
        main(["drill", "--replay", str(path)])


def test_recordings_share_one_bound_and_give_it_back():
    budget = MemoryBudget(3 * (CHUNK_BYTES + 10))
    one, other = (Recording(10_000, budget, 0) for _ in range(2))
    for recording in (one, one, other, other, other):
        recording.add(bytes(10))
    assert (len(one.close()), len(other.close()), other.left_out) == (2, 1, 20)
    assert budget.free == 3 * (CHUNK_BYTES + 10)
