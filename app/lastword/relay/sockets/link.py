"""The client's socket, and the upstream's, which a retry may replace."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass
from typing import cast

from msgspec.structs import replace
from websockets.frames import CloseCode, Opcode
from websockets.utils import generate_key

from lastword.net.duplex import CLOSING_SECONDS, SWITCHING, ClientDuplex
from lastword.net.headers import Headers, without
from lastword.net.transport.base import ReadError, SwitchedReply
from lastword.net.websocket.sending import Sender
from lastword.relay.delivery.held import Held
from lastword.relay.sockets.closes import RESTARTING, own_close, tells_of_failure
from lastword.relay.sockets.lanes import Lanes, LaneSlot
from lastword.relay.sockets.terms import SocketTerms
from lastword.relay.sockets.upstream_socket import COPIES, UpstreamSocket
from lastword_auditor.wire import Ending

MAX_REFUSAL_BYTES = 64 << 10
_KEY = b"sec-websocket-key"
_GIVEN_UP = own_close(CloseCode.INTERNAL_ERROR, "it gave up on a response: see its record")
_LEAVING = own_close(CloseCode.GOING_AWAY, "this socket is no longer needed")


@dataclass
class NewSocketRefused(Exception):
    status: int
    headers: Headers
    body: bytes


class Link:
    """Once it has an `ending`, the client is closed as soon as no response is left."""

    def __init__(
        self,
        terms: SocketTerms,
        client: ClientDuplex,
        reply: SwitchedReply,
        on_successor: Callable[[str | None], None],
    ) -> None:
        self.terms = terms
        self.client = Sender(client, masks=False)
        self.lanes = Lanes(self.client, terms.agreed, terms.is_observed, on_successor)
        self.forbids_retries = False
        self.has_left = False  # the client
        self.is_over = asyncio.Event()
        self.ending: Ending | None = None
        self._close: bytes | None = None  # the client is to get this one, if any
        self._reopening = asyncio.Lock()
        self._upstream: UpstreamSocket | None = self._listen_to(reply)

    async def upstream(self, may_reopen: bool) -> Sender:
        """Once it can take a message. Raises `TransportError` or `NewSocketRefused`."""
        if may_reopen:
            async with self._reopening:
                if self._upstream is None:
                    await self._reopen()
        if (upstream := self._upstream) is not None:
            await upstream.sender.drain()
        if upstream is None or upstream is not self._upstream:
            raise ReadError("the socket to the upstream has ended")
        return upstream.sender

    async def pass_up(self, opcode: Opcode, data: bytes) -> None:
        """Anything but a request. Between two upstream sockets, we answer a ping ourselves."""
        if self._upstream is not None:
            self.lanes.ping = data if opcode is Opcode.PING else self.lanes.ping
            if not (sender := self._upstream.sender).send(opcode, data):
                await sender.drain()
        elif opcode is Opcode.PING and not self.client.send(Opcode.PONG, data):
            await self.client.drain()

    async def pass_close(self, payload: bytes) -> None:
        """The client's, whose answer is the upstream's."""
        self._close = payload[:2]
        if (upstream := self._upstream) is not None:
            upstream.sender.send(Opcode.CLOSE, payload)
            await asyncio.wait([upstream.reading], timeout=CLOSING_SECONDS)

    def give_up_on(self, slot: LaneSlot) -> bool:
        """An attempt has ended before its response. False if that still occupies its lane."""
        if self.lanes.is_multiplexed or self.has_left:
            self.lanes.abandon(slot)
            return False
        self._drop_upstream()
        return True

    def note_failure(self, words: str) -> None:
        """An SDK's loop ignores an error event, and would take the next answer for this one's.

        A client with several lanes must heed one.
        """
        if not (self.lanes.is_multiplexed or self.has_left):
            self.forbids_retries = True
            self._drop_upstream()
        is_quiet = self._close == _GIVEN_UP or not tells_of_failure(self._close)
        if self._upstream is None and is_quiet and not (self.terms.is_observed or self.has_left):
            self._close = own_close(CloseCode.INTERNAL_ERROR, words)

    def end_with(self, close: bytes | None, ending: Ending) -> None:
        self._close, self.ending = close, ending
        self.is_over.set()

    def settle(self) -> None:
        if not self.lanes.is_idle or self.has_left:
            return
        if not self.terms.service.shutdown.takes_work:
            self.end_with(RESTARTING, Ending.SHUTDOWN)
        elif self.ending is not None:
            self.is_over.set()

    def close(self) -> None:
        self.lanes.on_successor = None
        upstream, self._upstream = self._upstream, None
        if upstream is not None:
            if self._close is not None:  # a client that vanished does so for its upstream too
                upstream.sender.send(Opcode.CLOSE, _LEAVING)
            upstream.reading.cancel()
        if self._close is not None:
            self.client.send(Opcode.CLOSE, self._close)

    def _listen_to(self, reply: SwitchedReply) -> UpstreamSocket:
        limit = self.terms.call.upstream.settings.max_hold_bytes
        memory = Held(self.terms.service.hold_budget, COPIES * limit)
        return UpstreamSocket(reply, self.lanes, memory, self._on_upstream_end)

    def _drop_upstream(self) -> None:
        if self._upstream is not None:
            self._upstream.sender.send(Opcode.CLOSE, _LEAVING)
            self._upstream.reading.cancel()
            self._on_upstream_end(_GIVEN_UP, Ending.END_OF_BODY)

    def _on_upstream_end(self, close: bytes | None, ending: Ending) -> None:
        self._upstream, self._close, self.ending = None, close, ending
        self.lanes.end_replies(ending)
        self.settle()

    async def _reopen(self) -> None:
        call = self.terms.call
        headers = [*without(call.headers, _KEY), (_KEY, generate_key().encode())]
        reply = await replace(call, headers=headers).send(b"", [])
        if self.has_left:
            await reply.aclose()
            raise ReadError("the client has left")
        if reply.status != SWITCHING:
            body = b""
            try:
                async for chunk in reply:
                    if len(body := body + chunk) > MAX_REFUSAL_BYTES:
                        break
            finally:
                await reply.aclose()
            raise NewSocketRefused(reply.status, reply.headers, body)
        self._upstream = self._listen_to(cast(SwitchedReply, reply))
        if not self.lanes.is_multiplexed:
            self._close = self.ending = None
        elif not tells_of_failure(self._close):
            self._close = own_close(CloseCode.INTERNAL_ERROR, "the lanes have lost their state")
        if self.lanes.ping is not None:
            self._upstream.sender.send(Opcode.PING, self.lanes.ping)
