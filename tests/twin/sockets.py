"""The Responses API over a WebSocket, with the state that OpenAI keeps for each socket.

Each `response.create` becomes the HTTP request that means the same, with all of its history. So the
provider's scripts and troubles serve both.
"""

import asyncio
import json
import re
import socket
import struct
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress

import h11
from websockets.exceptions import InvalidState
from websockets.extensions.permessage_deflate import ServerPerMessageDeflateFactory
from websockets.frames import Opcode
from websockets.server import ServerProtocol

from lastword.drill.dialects.base import Json
from lastword.drill.faults import Fault
from lastword.drill.scripts import Script
from tests.twin.troubles import PING_SECONDS, Trouble

ENDINGS = ("response.completed", "response.incomplete", "response.failed", "error")
NOT_FOUND = {
    "type": "invalid_request_error",
    "code": "previous_response_not_found",
    "message": "The previous response was not found.",
    "param": "previous_response_id",
}
# Is given a create and its whole input, or None if the previous response is unknown.
Answerer = Callable[[Json, list[Json] | None], tuple[Script, Trouble]]


def is_upgrade(request: h11.Request) -> bool:
    return dict(request.headers).get(b"upgrade", b"").lower() == b"websocket"


class ProvidersSocket:
    def __init__(self, writer: asyncio.StreamWriter, answer: Answerer) -> None:
        self._writer, self._answer = writer, answer
        self._protocol = ServerProtocol(
            extensions=[ServerPerMessageDeflateFactory()], max_size=None
        )
        self._lanes = defaultdict(asyncio.Lock)
        self._latest: dict[str | None, tuple[str, list[Json]]] = {}  # each lane's id and history

    async def serve(self, request: h11.Request, reader: asyncio.StreamReader) -> None:
        protocol, responses = self._protocol, []
        protocol.receive_data(h11.Connection(h11.CLIENT).send(request))
        protocol.send_response(protocol.accept(*protocol.events_received()))
        self._flush()
        message = b""
        try:
            while data := await reader.read(1 << 20):
                protocol.receive_data(data)
                self._flush()
                for frame in protocol.events_received():
                    if frame.opcode in (Opcode.TEXT, Opcode.CONT):
                        message += frame.data
                        if frame.fin:
                            create, message = json.loads(message), b""
                            responses.append(asyncio.create_task(self._respond(create)))
        finally:
            for response in responses:
                response.cancel()

    def _flush(self) -> None:
        for data in self._protocol.data_to_send():
            if not data:
                self._writer.close()
            elif not self._writer.is_closing():
                self._writer.write(data)

    async def _respond(self, create: Json) -> None:
        lane = create.get("stream_id")
        async with self._lanes[lane]:
            items = self._input_of(create)
            self._latest.pop(lane, None)  # a response that fails takes the one before with it
            with suppress(InvalidState, ConnectionError):
                await self._play(*self._answer(create, items), lane, items)

    def _input_of(self, create: Json) -> list[Json] | None:
        new = create.get("input", [])
        new = [{"role": "user", "content": new}] if isinstance(new, str) else new
        histories = {None: [], **dict(self._latest.values())}
        history = histories.get(create.get("previous_response_id"))
        return None if history is None else history + new

    async def _play(
        self, script: Script, trouble: Trouble, lane: str | None, items: list[Json] | None
    ) -> None:
        await asyncio.sleep(min(script.delay, 3600))
        event = {}
        for index, chunk in enumerate(script.chunks):
            await asyncio.sleep(script.waits[index] if script.waits else script.pause)
            if chunk.startswith(b":"):
                self._protocol.send_ping(b"")
            for event in _events(chunk, script, trouble):
                if event["type"] == "response.completed":
                    response = event["response"]
                    self._latest[lane] = response["id"], items + response["output"]
                named = event | {"stream_id": lane} if lane else event
                self._protocol.send_text(json.dumps(named).encode())
            self._flush()
        if trouble.is_last_on_socket or event.get("type") not in ENDINGS:
            await self._break(script, trouble)

    async def _break(self, script: Script, trouble: Trouble) -> None:
        while script.end == "stall":
            await asyncio.sleep(PING_SECONDS if script.ping else 3600)
            self._protocol.send_ping(b"")
            self._flush()
        if self._writer.is_closing():
            return
        if script.end == "drop":
            no_linger = socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0)
            self._writer.get_extra_info("socket").setsockopt(*no_linger)
            self._writer.close()
        elif trouble.fault is Fault.CUT_MID_EVENT:
            self._protocol.send_text(b'{"type":"response.output_text.delta","delta":"lost"}')
            self._writer.write(b"".join(self._protocol.data_to_send())[:-4])
            self._writer.close()
        else:
            self._protocol.send_close(trouble.close_code)
            self._flush()


def _events(chunk: bytes, script: Script, trouble: Trouble) -> Iterator[Json]:
    """What the socket says for a piece of an HTTP reply."""
    if script.status != 200:
        headers = {name: value for name, value in script.headers.items() if name == "retry-after"}
        error = json.loads(chunk)["error"] | ({"headers": headers} if headers else {})
        yield {"type": "error", "status": script.status, "error": error}
    for event in map(json.loads, re.findall(rb"data: (.*)\n\n", chunk)):
        if event["type"] == "error" and trouble.error_status:
            yield {"type": "error", "status": trouble.error_status, "error": event["error"]}
            return
        yield event
