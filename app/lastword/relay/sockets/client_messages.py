"""The client's messages, each read as a request's body is, and within the same limits."""

import asyncio
from collections.abc import Awaitable, Callable

from websockets.frames import CTRL_OPCODES, Opcode

from lastword.net.bodies.memory import Share
from lastword.net.bodies.reader import Body, BodyReader
from lastword.net.downstream import ClientLeft, ClientRequest
from lastword.net.duplex import ClientDuplex
from lastword.net.errors import LimitError
from lastword.net.websocket.reading import PIECE_BYTES, Fragment, plain_fragments
from lastword.relay.sockets.terms import SocketTerms
from lastword_auditor.wire import Ending

_FRAME_BYTES = 1024  # what a frame weighs in a turn, beside its payload
_PLAIN = ClientRequest(headers=[])


class ClientClosed(Exception):
    def __init__(self, payload: bytes) -> None:
        self.payload = payload


class ClientMessages:
    def __init__(
        self,
        client: ClientDuplex,
        terms: SocketTerms,
        on_control: Callable[[Opcode, bytes], Awaitable[None]],
    ) -> None:
        self._client = client
        self._terms = terms
        self._on_control = on_control
        self._received = bytearray()
        self._frames = plain_fragments(self._received, True, terms.agreed)
        self._room = PIECE_BYTES  # of this turn

    async def read(self, share: Share) -> tuple[Opcode, Body]:
        """Raises `ClientLeft`, `ClientClosed`, `ProtocolError` or `HttpError`."""
        limits, call = self._terms.config.settings, self._terms.call
        first = await self._next_fragment(None)
        ahead: Fragment | None = first
        is_whole = False
        clock, patience = asyncio.get_running_loop().time, call.upstream.settings.client_timeout

        async def read_piece() -> bytes | None:
            nonlocal ahead, is_whole
            if is_whole:
                return None
            frame = ahead or await self._next_fragment(clock() + patience)
            ahead, is_whole = None, frame.fin
            return frame.data

        copies = int(call.on_server_key)
        reader = BodyReader(limits.max_request_bytes, limits.max_json_values, share, copies)
        return first.opcode, await reader.read(_PLAIN, read_piece)

    async def _next_fragment(self, deadline: float | None) -> Fragment:
        while True:
            if self._room <= 0:
                self._room = PIECE_BYTES
                await asyncio.sleep(0)
            while (frame := next(self._frames)) is None:
                self._received += await self._read_more(deadline)
            self._room -= len(frame.data) + _FRAME_BYTES
            if frame.opcode not in CTRL_OPCODES:
                return frame
            if frame.opcode is Opcode.CLOSE:
                raise ClientClosed(frame.data)
            await self._on_control(frame.opcode, frame.data)

    async def _read_more(self, deadline: float | None) -> bytes:
        try:
            async with asyncio.timeout_at(deadline):
                data = await self._client.read()
        except TimeoutError:
            words, limit = "a message stopped for longer than client_timeout", Ending.CLIENT_TIMEOUT
            raise LimitError(408, limit.value, words, limit.value) from None
        if data is None:
            raise ClientLeft
        return data
