"""One account at a provider: it plays the drill's replies, in a trouble, and keeps state."""

import asyncio
import json
import math
import re
import socket
from contextlib import suppress
from dataclasses import replace
from time import monotonic

import h11

from lastword.drill.answers import OfferedTool, compose
from lastword.drill.dialects import dialect_at
from lastword.drill.dialects.base import DrillRequest
from lastword.drill.dialects.openai_responses import DrillOpenAIResponses
from lastword.drill.faults import Fault
from lastword.drill.orders import Order
from lastword.drill.scripts import Script, json_script, write_script
from tests.twin.clients.turn import FURTHER_PROMPT, NOTES_TEXT
from tests.twin.reasoned import reasoned, signature
from tests.twin.sockets import NOT_FOUND, ProvidersSocket, is_upgrade
from tests.twin.troubles import PING_SECONDS, Trouble

SPOILING = (Fault.CUT, Fault.RESET, Fault.BAD_ARGUMENTS)
WORDS_BEFORE_CHECKPOINT = 12
CHECKPOINT = "Y2hlY2twb2ludA=="
# What only the account that issued it can read.
_STATE = re.compile(
    rb'(?:"previous_\w+_id"|"encrypted_content"|"item_reference", ?"id"): ?"[^"]*?acct(\d+)x'
)


class _Reasoning(DrillOpenAIResponses):
    """Each reply has encrypted reasoning, which clients send back."""

    def whole(self, answer):
        response = super().whole(answer)
        return response | {"output": [*response["output"], self._thought()]}

    def closing(self, answer):
        *events, last = super().closing(answer)
        item = {"output_index": 1, "item": self._thought()}
        added, done = (
            {"type": f"response.output_item.{step}"} | item for step in ("added", "done")
        )
        return [*events, added, done, last]

    def _thought(self):
        secret = f"gAAAA{self.id}".ljust(900, "A")
        return {
            "id": f"rs_{self.id}",
            "type": "reasoning",
            "summary": [],
            "encrypted_content": secret,
        }


class Provider:
    def __init__(self, client, trouble, status=200):
        """With another `status`, it refuses everything."""
        self.bodies = []  # one for each request: over HTTP, on a socket, or a refused handshake
        self.chained = 0  # creates that named a previous response
        self.posts = self.unstreamed = 0
        self.played = []  # for each reply: when, whether it was a first one, and whether it broke
        self.first_request = asyncio.Event()
        self.began = None
        self._client, self._trouble, self._status = client, trouble, status
        self._tries = 0  # at the reply that the trouble hits
        self._ends = math.inf
        self._last_trouble = Trouble()
        self._broken_marks, self._whole_marks = [], []  # of reasoned replies
        self._tasks = set()
        # One socket holds the port from first to last, so that nothing else can take it.
        self._listener = socket.socket(proto=socket.IPPROTO_TCP)
        self._listener.setblocking(False)
        self._share_port(True)
        with socket.socket() as finder:  # a socket that was bound to 0 loses its port in `shutdown`
            finder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            finder.bind(("127.0.0.1", 0))
            self.port = finder.getsockname()[1]
            self._listener.bind(finder.getsockname())
        self._listener.listen()
        self.url = f"http://127.0.0.1:{self.port}"

    async def open(self, after=0):
        await asyncio.sleep(after)
        self._share_port(True)  # with what is left of its own connections
        self._listener.listen()
        asyncio.get_running_loop().add_reader(self._listener, self._accept)

    def close(self):
        self._drop_all()
        self._listener.close()

    def _share_port(self, is_shared):
        self._listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, is_shared)

    def _drop_all(self):
        if asyncio.get_running_loop().remove_reader(self._listener):
            self._share_port(False)
            self._listener.shutdown(socket.SHUT_RD)  # it stays bound, and refuses connections
        for task in self._tasks:
            task.cancel()

    def _accept(self):
        with suppress(BlockingIOError):
            self._tasks.add(asyncio.create_task(self._serve(self._listener.accept()[0])))

    async def _serve(self, connection):
        reader, writer = await asyncio.open_connection(sock=connection)
        http = h11.Connection(h11.SERVER)
        with suppress(OSError, h11.ProtocolError, asyncio.CancelledError):
            while read := await _read(http, reader):
                request, body = read
                if is_upgrade(request):
                    await self._serve_upgrade(request, http, reader, writer)
                    break
                self.posts += request.method == b"POST"
                script = self._script(request.method.decode(), request.target.decode(), body)
                if not await _play(script, http, writer):
                    break
                http.start_next_cycle()
        writer.close()

    def _count(self, body):
        self.bodies.append(body)
        self.began = self.began or monotonic()
        self.first_request.set()

    async def _serve_upgrade(self, request, http, reader, writer):
        trouble, status = self._trouble, self._status
        if trouble.handshake_status and self._tries < trouble.tries:
            self._tries += 1
            status = trouble.handshake_status
        if status == 200:
            await ProvidersSocket(writer, self._answer_create).serve(request, reader)
            return
        self._count(b"")
        refusal = json_script(DrillOpenAIResponses.error(status, "No socket for you."), status)
        head = h11.Response(status_code=status, headers=[*refusal.headers.items()])
        # In one write: Codex acts on the body only if it reads it together with the head.
        writer.write(http.send(head) + http.send(h11.Data(*refusal.chunks)))

    def _answer_create(self, create, items):
        is_chained = bool(create.get("previous_response_id"))
        self.chained += is_chained
        if items is None or (is_chained and self._trouble.forgets):
            self._count(b"")
            return json_script({"error": NOT_FOUND}, 400), Trouble()
        asked = {name: create[name] for name in ("model", "tools") if name in create}
        body = json.dumps(asked | {"input": items, "stream": True}).encode()
        if create.get("generate") is False:
            self._count(body)
            return self._warm_up(body), Trouble()
        return self._script("POST", "/v1/responses", body), self._last_trouble

    def _warm_up(self, body):
        """It has no output, but a later response can build on its input."""
        dialect = DrillOpenAIResponses(DrillRequest("/v1/responses", "", body))
        dialect.id = f"acct{self.port}x{len(self.bodies)}"
        answer = compose(Fault.EMPTY, 0, None)
        events = [dialect.opening(answer)[0], dialect.closing(answer)[-1]]
        events[-1]["response"]["output"] = []
        if self._trouble.cuts_warm_up and len(self.bodies) == 1:
            events.pop()
        return Script(chunks=[dialect.frame(event, index) for index, event in enumerate(events)])

    def _script(self, method, target, body):
        path, _, query = target.partition("?")
        if method == "OPTIONS":
            return Script(headers={"access-control-allow-headers": "*"})
        if method != "POST" or not (spoken := dialect_at(path)):
            return json_script({}, 404)
        self._count(body)
        if self._status != 200:
            return json_script(spoken.error(self._status, "Not for this account."), self._status)
        if any(int(account) != self.port for account in _STATE.findall(body)):
            return json_script(spoken.error(400, "The item was not found."), 400)

        if self._trouble.has_further_turn and (flaw := self._flaw_in(body.decode())):
            return json_script(spoken.error(400, flaw), 400)

        is_first, tool = NOTES_TEXT.encode() not in body, self._client.tool
        if CHECKPOINT.encode() in body:  # the drill wants a question
            body = json.dumps({"input": ""} | json.loads(body)).encode()
        is_reasoned = is_first and self._trouble.part
        spoken = _Reasoning if spoken is DrillOpenAIResponses and not is_reasoned else spoken
        dialect = spoken(DrillRequest(path, query, body))
        self.unstreamed += not dialect.streamed
        dialect.id = f"acct{self.port}x{len(self.bodies)}"
        # The drill would call the first tool on offer, which for a coding agent may be anything.
        dialect.tool = None
        if tool and is_first:
            fixed = {name: {"const": value} for name, value in tool.arguments.items()}
            dialect.tool = OfferedTool(tool.name, {"properties": fixed, "required": list(fixed)})
        trouble = self._last_trouble = self._trouble_now(is_first)
        self.played.append((monotonic(), is_first, trouble.fault in SPOILING))
        if trouble.is_down:
            self._drop_all()
            self._tasks = {asyncio.create_task(self.open(after=trouble.seconds))}
            raise ConnectionError
        if trouble.has_checkpoint or CHECKPOINT.encode() in body:
            return _half_of_answer(dialect, trouble)
        if is_reasoned and dialect.streamed:
            return self._reasoned(dialect, trouble.fault)
        order = Order(trouble.fault, trouble.after, pause=trouble.pause)
        script, _ = write_script(dialect, order)
        if not trouble.silence:
            return script
        ping = (dialect.ping if dialect.streamed else b"\n") * trouble.is_padded
        chunks = [ping] * round(trouble.silence / PING_SECONDS)
        waits = [PING_SECONDS] * len(chunks)
        chunks += script.chunks
        headers = {"content-type": script.headers["content-type"]}
        waits += [0] * len(chunks)
        return replace(script, headers=headers, chunks=chunks, waits=waits, delay=trouble.delay)

    def _reasoned(self, dialect, fault):
        script, marks = reasoned(dialect, replace(self._trouble, fault=fault))
        if fault is Fault.NONE:
            self._whole_marks = marks
        else:
            self._broken_marks += [dialect.id, signature(dialect)]
        return script

    def _flaw_in(self, body):
        """All that is sent back must be of one whole attempt, with nothing left out."""
        if stray := [mark for mark in self._broken_marks if mark in body]:
            return f"This is from an attempt that broke: {stray}"
        wanted = self._whole_marks
        if self._client.dialect == "gemini" and FURTHER_PROMPT in body:
            wanted = wanted[
                :1
            ]  # Gemini wants no signature of an earlier turn, and its CLI has none
        if missing := [mark for mark in wanted if mark not in body]:
            return f"This was not sent back: {missing}"
        return None

    def _trouble_now(self, is_first):
        trouble = self._trouble
        if trouble.handshake_status:
            return Trouble()
        has_two = self._client.tool or trouble.needs_two_replies
        if has_two and is_first != trouble.hits_first:
            return Trouble()
        self._tries += 1
        self._ends = min(self._ends, monotonic() + trouble.seconds)
        return trouble if self._tries <= trouble.tries and monotonic() < self._ends else Trouble()


def _half_of_answer(dialect, trouble):
    """Up to a checkpoint, where it breaks, or on from there."""
    whole, _ = write_script(dialect, Order())
    answer, frames = compose(Fault.NONE, Order().words, None), list(whole.chunks)
    opening = len(dialect.opening(answer))
    middle = opening + WORDS_BEFORE_CHECKPOINT
    if not trouble.has_checkpoint:
        return replace(whole, chunks=frames[:opening] + frames[middle:])
    event = json.loads(frames[middle - 1].partition(b"data: ")[2])
    if "candidates" in event:
        event = {"candidates": [{"index": 0, "continuationToken": CHECKPOINT}]}
    else:
        event = {"event_type": "interaction.status_update", "interaction_id": dialect.id}
        event |= {"status": "in_progress", "continuation_token": CHECKPOINT}
    chunks = [*frames[:middle], dialect.frame(event, middle)]
    return replace(whole, chunks=chunks, end="drop" if trouble.fault is Fault.RESET else "finish")


async def _read(http, reader):
    body = b""
    while True:
        match http.next_event():
            case h11.NEED_DATA:
                http.receive_data(await reader.read(1 << 20))
            case h11.Request() as request:
                pass
            case h11.Data(data=data):
                body += data
            case h11.EndOfMessage():
                return request, body
            case _:
                return None


async def _play(script, http, writer):
    """Whether the connection can carry another request."""

    async def send(event):
        writer.write(http.send(event))
        await writer.drain()

    await asyncio.sleep(min(script.delay, 3600))
    headers = [*script.headers.items(), ("access-control-allow-origin", "*")]
    await send(h11.Response(status_code=script.status, headers=headers))
    for index, chunk in enumerate(script.chunks):
        await asyncio.sleep(script.waits[index] if script.waits else script.pause)
        if chunk:
            await send(h11.Data(chunk))
    while script.end == "stall":
        await asyncio.sleep(PING_SECONDS if script.ping else 3600)
        await send(h11.Data(script.ping))
    if script.end == "finish":
        await send(h11.EndOfMessage())
    return script.end == "finish"
