"""What the worst requests and replies cost a bystander, and in memory.

python -m benchmarks.worst_cases [WORDS ...]    # only the cases whose name has one of these
"""

import asyncio
import base64
import gzip
import json
import multiprocessing
import re
import resource
import secrets
import socket
import sys
import threading
import time
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import ExitStack, nullcontext, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from http.client import HTTPConnection, HTTPException
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.contenders import Field
from benchmarks.load import Target, drive
from benchmarks.replies import chat_chunk
from benchmarks.troubles import (
    Trouble,
    UnreadField,
    half_requests,
    locked_database,
    lost_metrics,
    warnings,
)
from benchmarks.worst_sockets import TALKS, Talk, provide

PACE = 0.02
CHAT = "/v1/chat/completions"
GZIP = {"content-encoding": "gzip"}
PHOTO = "data:image/jpeg;base64," + "A" * 2_000_000  # of 1.5 MB
DEEP = b"[" * 200 + b"]" * 200
SETTINGS = """
open_access = true
model = "wild/m"
database = "{folder}/lastword.db"
[upstreams.wild]
base_url = "{url}"
[upstreams.holding]
base_url = "{url}"
mode = "hold"
[upstreams.lender]
base_url = "{url}"
api_key_env = "LENT_KEY"
lend_key = true
models = ["m"]
[upstreams.failing]
base_url = "{url}/failing"
retries = 0
fallbacks = ["wild/other"]
"""


@dataclass(frozen=True)
class Case:
    body: bytes = b'{"model": "m", "stream": true}'
    headers: dict[str, str] = field(default_factory=dict)
    path: str = f"/wild{CHAT}"
    clients: int = 1
    then: Sequence["Case"] = ()  # from the same client, one after another
    trouble: Trouble = lambda port, folder: nullcontext()  # around its requests
    workers: int = 1
    is_log_read: bool = True
    talk: Talk | None = None  # on WebSockets, in place of the request


def _photo(size: int) -> bytes:
    return b'{"image": "%b", "model": "m", "stream": true}' % (b"A" * size)


def _lists(size: int) -> bytes:
    return b'{"t": NaN, "model": "m", "stream": true, "message": [%b[]]}' % (b"[]," * (size // 3))


def _keys(count: int) -> bytes:
    return b'{%b"model": "m"}' % b"".join(b'"k%d":0,' % n for n in range(count))


def _members() -> bytes:
    return gzip.compress(gzip.compress(gzip.compress(b"") * 50_000) * 1000)


def _chat(**body: object) -> Case:
    return Case(json.dumps(body, separators=(",", ":")).encode(), path="/api/chat")


def _session(*photos_of_each: int) -> Case:
    """No two photos are the same, as a session keeps a file only once."""
    id = secrets.token_hex()
    images_of_each = ([PHOTO[:-64] + secrets.token_hex() for _ in range(n)] for n in photos_of_each)
    first, *rest = (_chat(sessionId=id, message="Look", images=each) for each in images_of_each)
    return replace(first, then=rest)


def _result(value: object) -> Case:
    return _chat(clientMessage={"kind": "functionResult", "call": "f", "value": value})


def _completion(*texts: str) -> Case:
    """The provider answers 404, but only once the request has been written for it."""
    said = [{"role": "user", "content": text} for text in texts]
    return _chat(provider="anthropic", model="m", messages=said)


def _files(media_type: str, *files: bytes) -> Case:
    urls = [f"data:{media_type};base64,{base64.b64encode(file).decode()}" for file in files]
    return _chat(message="Hi", files=urls)


def _use_chat(earlier: int, photo: str = "") -> Case:
    file = {"type": "file", "mediaType": "image/png", "url": photo}
    old = {"id": "o", "role": "user", "parts": [file] if photo else []}
    new = {"id": "n", "role": "user", "parts": [{"type": "text", "text": "Hi"}]}
    return _chat(id="s", messages=[*[old] * earlier, new])


def _run(
    schemas: Sequence[object] = (), text: str = "Hi", earlier: int = 0, **more: object
) -> Case:
    tools = [{"name": f"t{n}", "parameters": schema} for n, schema in enumerate(schemas)]
    old = [{"id": "o", "role": "user", "content": ""}] * earlier
    new = {"id": "n", "role": "user", "content": text, **more}
    return _chat(threadId="s", runId="r", messages=[*old, new], tools=tools)


def _properties(count: int) -> object:
    """Never the same twice, as a schema that has passed is not checked again."""
    properties = {f"p{n}": {"type": "string"} for n in range(count)}
    return {"title": secrets.token_hex(), "properties": properties}


def _calls(arguments: str, count: int = 1) -> bytes:
    function = {"name": "t0", "arguments": arguments}
    calls = [{"index": n, "id": f"c{n}", "function": function} for n in range(count)]
    return chat_chunk({"tool_calls": calls}, "tool_calls") + b"data: [DONE]\n\n"


def _spaced(before: bytes, after: bytes) -> Case:
    value = b'%b%b"%b"%b' % (before, b" \n" * 3_500_000, b"a" * 112_000_000, after)
    return Case(_lists(0).replace(b"[]", value), path=f"/lender{CHAT}")


CASES: dict[str, Callable[[], Case]] = {
    "an ordinary request": Case,
    "50 million empty gzip members": lambda: Case(_members(), {"content-encoding": "gzip," * 3}),
    "gzip of 60 MB of lists": lambda: Case(gzip.compress(_lists(60_000_000)), GZIP),
    "lists, just inside the limit": lambda: Case(_lists(1_499_000)),
    "lists that nest 200 deep": lambda: Case(_lists(0).replace(b"[]", b",".join([DEEP] * 4900))),
    "a request of 120 MB": lambda: Case(_photo(120_000_000)),
    "16 that inflate to 120 MB": lambda: Case(gzip.compress(_photo(120_000_000)), GZIP, clients=16),
    "30 requests of 20 MB": lambda: Case(_photo(20_000_000), clients=30),
    "a lent key: 120 MB": lambda: Case(_photo(120_000_000), path=f"/lender{CHAT}"),
    "a lent key: 120 MB of escapes": lambda: Case(
        _photo(20_000_000).replace(b"A", rb"\u00e9"), path=f"/lender{CHAT}"
    ),
    "a lent key: lists": lambda: Case(_lists(1_499_000), path=f"/lender{CHAT}"),
    "a lent key: 120 MB, 120 lists deep": lambda: _spaced(b"[" * 120, b"]" * 120),
    "a lent key: 120 MB with a million values": lambda: _spaced(b"[" + b"0," * 990_000, b"]"),
    "a million zeros": lambda: Case(_lists(0).replace(b"[]", b"[%b0]" % (b"0," * 990_000))),
    "a lent key: keys": lambda: Case(_keys(990_000), path=f"/lender{CHAT}"),
    "a fallback: 120 MB": lambda: Case(_photo(120_000_000), path=f"/failing{CHAT}"),
    "a fallback: lists": lambda: Case(_lists(1_499_000), path=f"/failing{CHAT}"),
    "a gzip reply of 2 million events": lambda: Case(
        path=f"/wild/gzip{CHAT}", headers={"x-lastword-mode": "observe"}
    ),
    "the same under guard": lambda: Case(path=f"/wild/gzip{CHAT}"),
    "a plain reply of 2 million events": lambda: Case(path=f"/wild/plain{CHAT}"),
    "a header of 100 MB": lambda: Case(headers={"x-big": "a" * 100_000_000}),
    "900 connections with half a request": lambda: Case(trouble=half_requests),
    "3,000 warnings that nobody reads": lambda: Case(trouble=warnings, is_log_read=False),
    "the metrics folder is removed": lambda: Case(trouble=lost_metrics, workers=2),
    "chat: the database is locked": lambda: replace(_chat(message="Hi"), trouble=locked_database),
    "a chat body of 30 MB of lists": lambda: Case(_lists(30_000_000), path="/api/chat"),
    "chat: lists, just inside the limit": lambda: _chat(message="Hi", input=[[]] * 499_000),
    "chat: keys, just inside the limit": lambda: _run(**{f"key{n:024}": 0 for n in range(990_000)}),
    "chat: text, just inside the limit": lambda: _run(note="\n\u00e9" * 4_000_000),
    "chat: text with one emoji": lambda: _run(note="\U0001f600" + "a" * 9_999_000),
    "chat: a result of 499,000 lists": lambda: _result([[]] * 499_000),
    "chat: proxy mode with 99,000 messages": lambda: _completion(*["Hi"] * 99_000),
    "chat: proxy mode with 33 MB": lambda: _completion("a" * 33_000_000),
    "chat: 16 photos at once, then a turn": lambda: _session(16, 0),
    "chat: 10 photos, then 40 turns": lambda: _session(*[1] * 10, *[0] * 40),
    "chat: a result of 33 MB": lambda: _result("a" * 33_000_000),
    "chat: a schema of 33 MB": lambda: _run([{"title": secrets.token_hex(16_500_000)}]),
    "chat: useChat with 190,000 messages": lambda: _use_chat(190_000),
    "chat: AG-UI with 66,000 messages": lambda: _run(earlier=66_000),
    "chat: the same, and a draft is withdrawn": lambda: _run(text="call:cut", earlier=66_000),
    "chat: fields, just inside the limit": lambda: _use_chat(66_000),
    "chat: a PDF file of 24 MB": lambda: _files("application/pdf", b"%PDF-" * 4_800_000),
    "chat: a text file of 24 MB": lambda: _files("text/plain", "é".encode() * 12_000_000),
    "chat: an escaped file": lambda: _chat(message="Hi", files=["data:," + "%41" * 10_000_000]),
    "chat: 4,000 small files": lambda: _files("text/plain", *(b"%d" % n for n in range(4000))),
    "chat: 990,000 files": lambda: _chat(message="Hi", files=["data:,a"] * 990_000),
    "chat: 990,000 images": lambda: _chat(message="Hi", images=["http://a"] * 990_000),
    "chat: 990,000 wrong images": lambda: _chat(message="Hi", images=[0] * 990_000),
    "chat: useChat with 60 photos": lambda: _use_chat(60, PHOTO),
    "chat: a schema of 70,000 properties": lambda: _run([_properties(70_000)]),
    "chat: a schema of 24,000 properties": lambda: _run([_properties(24_000)]),
    "chat: 256 small tools": lambda: _run([_properties(8) for _ in range(256)]),
    "chat: a pattern that backtracks": lambda: _run(
        [{"properties": {"x": {"pattern": r"^(\w+\s?)*$"}}}], text="call:backtracking"
    ),
    "chat: arguments 600 deep": lambda: _chat(message="call:deep"),
    "chat: arguments of 2 million values": lambda: _chat(message="call:wide"),
    "chat: 50 calls in a round": lambda: _chat(message="call:few"),
    "chat: 500 calls in a round": lambda: _chat(message="call:many"),
    **{f"socket: {name}": partial(Case, talk=talk) for name, talk in TALKS.items()},
}


class WildProvider(BaseHTTPRequestHandler):
    ending = chat_chunk({"content": "Hi"}, "stop") + b"data: [DONE]\n\n"
    flood = b"data: {}\n\n" * 2_000_000 + ending
    replies = {
        "plain": flood,
        "gzip": gzip.compress(flood),
        "cut": chat_chunk({"content": "Hi"}),
        "backtracking": _calls(json.dumps({"x": "a" * 57 + "!"})),
        "deep": _calls('{"x": ' + "[" * 600 + "]" * 600 + "}"),
        "wide": _calls(json.dumps({"x": [0] * 2_000_000})),
        "few": _calls(json.dumps({"x": "a" * 500}), 50),
        "many": _calls(json.dumps({"x": "a" * 500}), 500),
    }

    def do_GET(self) -> None:
        key, deflate = self.headers["sec-websocket-key"], "sec-websocket-extensions" in self.headers
        provide(self.path.split("/")[1], key, deflate, self.rfile, self.connection)

    def do_POST(self) -> None:
        left, kind = int(self.headers["content-length"]), self.path.split("/")[1]
        while left and (piece := self.rfile.read(min(left, 1 << 20))):
            left -= len(piece)
            if (asked := re.search(rb'"call:(\w+)"', piece)) and b"tool_call_id" not in piece:
                kind = asked[1].decode()
        self.send_response_only(503 if kind == "failing" else 200)
        self.send_header("content-type", "text/event-stream")
        if kind == "gzip":
            self.send_header("content-encoding", "gzip")
        self.end_headers()
        self.wfile.write(self.replies.get(kind, self.ending))


def _send(port: int, case: Case) -> list[str]:
    if case.talk:
        return case.talk(port)
    return [_post(port, each) for each in (case, *case.then)]


def _post(port: int, case: Case) -> str:
    connection = HTTPConnection("127.0.0.1", port, timeout=300)
    try:
        with suppress(ConnectionError):
            connection.request("POST", case.path, case.body, case.headers)
        with connection.getresponse() as reply:
            while reply.read(1 << 20):
                pass
            return str(reply.status)
    except (OSError, HTTPException) as error:
        return type(error).__name__
    finally:
        connection.close()


def _longest_gap(target: Target, seconds: float) -> float:
    return asyncio.run(
        drive(target, streams=1, events=round(seconds / PACE), pause=PACE)
    ).longest_gap


def measure(make: Callable[[], Case], wild_port: int, apart: ProcessPoolExecutor) -> str:
    """The case runs twice: the first time tells how long the bystander must watch."""
    first, second = make(), make()
    kind = Field if first.is_log_read else UnreadField
    with kind() as field, ThreadPoolExecutor(first.clients) as clients:
        folder = Path(field.enter_context(TemporaryDirectory(prefix="lastword-bench-")))
        ours = field.lastword(
            f"--workers={first.workers}",
            settings=SETTINGS.format(url=f"http://127.0.0.1:{wild_port}", folder=folder),
            env={"LENT_KEY": "a-dummy-key", "TMPDIR": str(folder)},
        )

        def run(case: Case) -> Counter[str]:
            with case.trouble(port := ours.target.port, folder):
                sent = clients.map(_send, [port] * case.clients, [case] * case.clients)
                return Counter(status for statuses in sent for status in statuses)

        start, began = ours.server.resident_bytes(), time.perf_counter()
        run(first)
        seconds = time.perf_counter() - began
        watching = apart.submit(_longest_gap, ours.target, 1.5 * seconds + 0.6)
        time.sleep(0.2)
        statuses = ", ".join(f"{count} x {status}" for status, count in run(second).items())
        pause, peak = watching.result() * 1e3, ours.server.peak_bytes() / 1e6
        kept = (ours.server.resident_bytes() - start) / 1e6
    return f"{statuses} | {seconds:.1f} s | {pause:.0f} ms | {peak:.0f} MB | {kept:.0f} MB"


def main(*words: str) -> None:
    chosen = [name for name in CASES if not words or any(word in name for word in words)]
    if not chosen:
        sys.exit("No case has such a name. The cases:\n" + "\n".join(CASES))
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    ThreadingHTTPServer.request_queue_size = socket.SOMAXCONN
    with ExitStack() as stack:
        wild = stack.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), WildProvider))
        threading.Thread(target=wild.serve_forever, daemon=True).start()
        apart = stack.enter_context(ProcessPoolExecutor(1, multiprocessing.get_context("spawn")))
        apart.submit(time.time).result()
        print("| case | status | time | longest gap | peak memory | memory kept |")
        print("|---|---|--:|--:|--:|--:|")
        for name in chosen:
            print(f"| {name} | {measure(CASES[name], wild.server_port, apart)} |", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
