"""One response's way up and down its socket: to its exchange, the transport and the client."""

import asyncio
import io
from collections.abc import Callable

from websockets.frames import Opcode

from lastword.net.headers import Headers
from lastword.net.websocket.reading import Fragment
from lastword.relay.sockets.lane_reply import LaneReply
from lastword.relay.sockets.link import Link, NewSocketRefused
from lastword_auditor.wire import SEPARATOR, dig, own_event, parse


class LaneCarrier:
    """A `Carrier` and a `Downstream`, whose docstrings say what its methods do."""

    amend_headers: Callable[[Headers], Headers] | None = None

    def __init__(self, link: Link, lane: str | None, opcode: Opcode, is_bound: bool) -> None:
        self.link = link
        self.slot = link.lanes.enter(lane)
        self.has_gone = asyncio.Event()  # to the upstream, or for good
        self.failure = ""  # in words for a close, unless its last event was the upstream's own
        self._opcode = opcode  # of the request
        self._is_bound = is_bound
        self._part: io.BytesIO | None = None  # of an event, since what was held comes in pieces

    @property
    def is_bound(self) -> bool:
        """In `observe`, only a prompt close tells the other lanes of their break."""
        link = self.link
        must_close = link.terms.is_observed and link.lanes.is_multiplexed
        return self._is_bound or link.forbids_retries or must_close

    async def send(self, message: bytes) -> LaneReply:
        slot, lanes, self.failure = self.slot, self.link.lanes, "a response broke"
        may_reopen = slot.awaits_retry and not self.is_bound
        if lanes.is_blocked(slot.lane):
            self.on_retry()
            await lanes.until_free(slot.lane)
        try:
            upstream = await self.link.upstream(may_reopen)
        except NewSocketRefused as refusal:
            return self._reply_with(refusal)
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
        if self.failure:
            self.link.note_failure(self.failure)
        self.link.lanes.leave(self.slot)
        self.link.settle()

    def _reply_with(self, refusal: NewSocketRefused) -> LaneReply:
        """As the error event that the upstream would have sent on an open socket."""
        status = refusal.status if refusal.status >= 400 else 502
        error = dig(parse(refusal.body), "error") or {
            "message": f"it answered {refusal.status} to a new WebSocket"
        }
        reply = LaneReply(self.link.lanes.wake, lambda _: None)
        reply.begin(status, refusal.headers)
        event = own_event(self.slot.lane, type="error", status=status, error=error)
        reply.add_last(Fragment(Opcode.TEXT, event))
        return reply

    def _on_closed(self, reply: LaneReply) -> None:
        if reply.is_whole:
            self.failure = ""
        elif not reply.has_ended:
            reply.end(None)
            self._is_bound |= not self.link.give_up_on(self.slot)
