"""Plays scripts on a WebSocket that speaks Responses.

Each message of the client gets a task, which waits for its turn in its lane. Whatever ends the
socket raises, so that the other lanes have stopped before the last bytes are written.
"""

import asyncio
import json
from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import chain, pairwise
from typing import Any

from starlette.types import Receive, Send
from uvicorn.protocols.websockets.websockets_sansio_impl import WebSocketsSansIOProtocol

from lastword.drill.dialects.base import DrillRequest, reply_id
from lastword.drill.dialects.openai_responses_socket import (
    DrillResponsesOnSocket,
    error_message,
    lane_of,
)
from lastword.drill.faults import Fault
from lastword.drill.orders import BadRequest, Orders
from lastword.drill.scripts import PING_SECONDS, Script, write_script
from lastword.drill.stats import Stats
from lastword_auditor.wire import ON_SOCKET, SEPARATOR

MAX_LANES = 32
MAX_UNANSWERED = 1024
MAX_UNANSWERED_BYTES = 128 * 2**20
MAX_REMEMBERED_RESPONSES = 1000
# A response with one of these outcomes did not reach its end, so it can't be continued.
BROKEN = ("error", "timeout", "transport_closed")


class DrillSocketProtocol(WebSocketsSansIOProtocol):
    """Adds what ASGI has no word for: a message that is begun and never finished."""

    async def send(self, message: Any) -> None:
        if message["type"] != "websocket.begin":
            await super().send(message)
        elif not self.transport.is_closing():
            self.conn.send_text(message["bytes"], fin=False)
            self.transport.write(b"".join(self.conn.data_to_send()))


@dataclass
class _Ended(Exception):
    code: int | None = None  # None for no closing handshake
    reason: str = ""
    unfinished: bytes = b""


class _UnknownResponse(BadRequest):
    pass


def in_messages(replay: Script) -> Script | None:
    """None unless it was captured on a socket."""
    if replay.headers.get("content-type") != ON_SOCKET.framing.media_type.decode():
        return None
    chunks, waits, wait = list(replay.chunks), [], replay.delay
    for chunk, before in zip(chunks, replay.waits, strict=False):
        wait += before
        for _ in range(chunk.count(SEPARATOR)):
            waits.append(wait)
            wait = 0
    return replace(replay, chunks=b"".join(chunks).split(SEPARATOR)[:-1], waits=waits)


class DrillSocket:
    def __init__(
        self,
        orders: Orders,
        stats: Stats,
        headers: Mapping[str, str],
        send: Send,
        replay: Script | None,
    ) -> None:
        self._orders, self._stats, self._headers, self._send = orders, stats, headers, send
        self._replay = replay
        self._lanes: dict[str | None, asyncio.Lock] = {None: asyncio.Lock()}
        self._unanswered = self._unanswered_bytes = 0
        self._responses: dict[str, None] = {}  # the oldest first

    async def serve(self, receive: Receive) -> None:
        await self._send({"type": "websocket.accept"})
        ended = _Ended()
        try:
            async with asyncio.TaskGroup() as tasks:
                while (event := await receive())["type"] == "websocket.receive":
                    await self._admit(event.get("bytes") or event.get("text", "").encode(), tasks)
                raise ended
        except* _Ended as group:
            ended = next(end for end in group.exceptions if isinstance(end, _Ended))
        except* OSError:  # the client left during a write
            pass
        if ended.unfinished:
            await self._send({"type": "websocket.begin", "bytes": ended.unfinished})
        if ended.code:
            await self._send(
                {"type": "websocket.close", "code": ended.code, "reason": ended.reason}
            )

    async def _admit(self, message: bytes, tasks: asyncio.TaskGroup) -> None:
        lane = lane_of(message)
        if lane not in self._lanes and len(self._lanes) > MAX_LANES:
            mistake = BadRequest(f"a socket is limited to {MAX_LANES} values of stream_id")
            await self._reject(mistake, lane)
            return
        self._unanswered += 1
        self._unanswered_bytes += len(message)
        if self._unanswered > MAX_UNANSWERED or self._unanswered_bytes > MAX_UNANSWERED_BYTES:
            # An error event would read as the end of the response that is under way in the lane.
            limits = f"{MAX_UNANSWERED} messages or {MAX_UNANSWERED_BYTES} bytes"
            raise _Ended(1008, f"more than {limits} wait for an answer")
        tasks.create_task(self._answer(message, lane, self._lanes.setdefault(lane, asyncio.Lock())))

    async def _answer(self, message: bytes, lane: str | None, turn: asyncio.Lock) -> None:
        async with turn:
            try:
                call = DrillResponsesOnSocket(DrillRequest("", "", message))
                script, fault, outcome = self._script(call)
            except BadRequest as mistake:
                await self._reject(mistake, lane)
            else:
                self._stats.count(fault, outcome)
                self._stats.in_flight += 1
                try:
                    await self._play(script, fault)
                finally:
                    self._stats.in_flight -= 1
                if outcome not in BROKEN:
                    self._remember(f"resp_{call.id}")
        self._unanswered -= 1
        self._unanswered_bytes -= len(message)

    def _script(self, call: DrillResponsesOnSocket) -> tuple[Script, Fault, str]:
        if replay := self._replay:
            outcome = replay.headers["x-drill-outcome"]
            return replay, Fault.CUT if outcome == "transport_closed" else Fault.NONE, outcome
        if call.previous is not None and call.previous not in self._responses:
            raise _UnknownResponse(f"Previous response with id '{call.previous}' not found.")
        if call.is_warm_up:  # it takes no order, so that a fault meets the request that it is for
            return Script(chunks=call.warm_up()), Fault.NONE, "completed"
        order = self._orders.take(self._headers, call.model)
        call.id = reply_id(call.request, order.attempt)
        script, outcome = write_script(call, order)
        if script.status != 200:
            error = json.loads(b"".join(script.chunks))["error"]
            if wait := script.headers.get("retry-after"):
                error["headers"] = {"retry-after": wait}
            script = replace(script, chunks=[error_message(script.status, error, call.lane)])
        return script, order.fault, outcome

    def _remember(self, response: str) -> None:
        self._responses.pop(response, None)
        self._responses[response] = None
        if len(self._responses) > MAX_REMEMBERED_RESPONSES:
            del self._responses[next(iter(self._responses))]

    async def _reject(self, mistake: BadRequest, lane: str | None) -> None:
        self._stats.count_rejected()
        error = DrillResponsesOnSocket.error(400, str(mistake))["error"]
        if isinstance(mistake, _UnknownResponse):
            error |= {"code": "previous_response_not_found", "param": "previous_response_id"}
        await self._write(error_message(400, error, lane))

    async def _play(self, script: Script, fault: Fault) -> None:
        try:
            for index, (chunk, following) in enumerate(pairwise(chain(script.chunks, [b""]))):
                wait = script.waits[index] if script.waits else script.pause * bool(index)
                await asyncio.sleep(wait)  # even 0 lets lanes take turns
                if fault is Fault.CUT_MID_EVENT and not following:
                    raise _Ended(1000, unfinished=chunk)
                await self._write(chunk)
        except (asyncio.CancelledError, OSError):
            self._stats.abandoned += 1
            raise
        if fault is Fault.CUT:
            raise _Ended(1000)
        if script.end == "drop":
            raise _Ended
        while script.ping:
            await asyncio.sleep(PING_SECONDS)
            await self._write(script.ping)
        if script.end == "stall":
            await asyncio.Event().wait()

    async def _write(self, message: bytes) -> None:
        await self._send({"type": "websocket.send", "text": message.decode()})
