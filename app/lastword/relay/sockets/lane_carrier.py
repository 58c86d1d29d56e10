"""One response's way up and down its socket: to its exchange, the transport and the client."""

import asyncio
import io
from collections.abc import Callable

from websockets.frames import Opcode

from lastword.net.headers import Headers
from lastword.net.transport.base import ReadError
from lastword.relay.sockets.lane_reply import LaneReply
from lastword.relay.sockets.link import Link
from lastword_auditor.wire import SEPARATOR


class LaneCarrier:
    """A `Carrier` and a `Downstream`, whose docstrings say what its methods do."""

    amend_headers: Callable[[Headers], Headers] | None = None

    def __init__(self, link: Link, lane: str | None, opcode: Opcode, is_bound: bool) -> None:
        self.link = link
        self.slot = link.lanes.enter(lane)
        self.has_gone = asyncio.Event()  # to the upstream, or for good
        self._opcode = opcode  # of the request, and then of its events
        self._is_bound = is_bound
        self._part: io.BytesIO | None = None  # of an event, since what was held comes in pieces

    @property
    def is_bound(self) -> bool:
        return self._is_bound or self.link.has_commands

    async def send(self, message: bytes) -> LaneReply:
        slot, lanes = self.slot, self.link.lanes
        if lanes.is_blocked(slot.lane):
            raise ReadError("the lane's last request is still unanswered")
        upstream = await self.link.upstream(may_reopen=slot.awaits_retry and not self.is_bound)
        slot.reply = reply = LaneReply(lanes.wake, self._on_closed)
        slot.awaits_retry = False
        if message:  # a successor has none
            upstream.send(self._opcode, message)
        del message  # it may be huge
        self.has_gone.set()
        lanes.wake()
        try:
            await reply.wait_for_head()
        except BaseException:
            await reply.aclose()
            raise
        return reply

    def on_retry(self) -> None:
        self.slot.reply, self.slot.awaits_retry = None, True
        self.has_gone.set()
        self.link.lanes.wake()

    async def read(self) -> None:
        """Its request was read before it began."""

    def watch(self, on_gone: Callable[[], None]) -> None:
        if self.link.has_left:  # later, its socket says so
            on_gone()

    def start(self, status: int, headers: Headers) -> None:
        """A response has no head."""

    def write(self, data: bytes) -> bool:
        events = data.split(SEPARATOR)
        rest = events.pop()
        if self._part and events:
            self._part.write(events[0])
            events[0], self._part = self._part.getvalue(), None
        if rest:
            self._part = self._part or io.BytesIO()
            self._part.write(rest)
        reply = self.slot.reply
        return self.link.client.send(reply.opcode if reply else Opcode.TEXT, *events)

    def end(self) -> None:
        """Its last event has said so."""

    async def drain(self) -> None:
        await self.link.client.drain()

    def close(self) -> None:
        self.has_gone.set()
        self.link.lanes.leave(self.slot)
        self.link.settle()

    def _on_closed(self, reply: LaneReply) -> None:
        if not reply.has_ended:
            reply.end(None)
            self._is_bound |= not self.link.give_up_on(self.slot)
