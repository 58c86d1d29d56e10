"""Which response each of the upstream's messages belongs to.

A lane runs one response at a time. Those that wait are not sent yet, so a retry keeps its place.
"""

import asyncio
from collections import deque
from collections.abc import Callable
from enum import Enum, auto

from websockets.frames import CTRL_OPCODES, Frame, Opcode

from lastword.net.headers import Headers, for_own_reply
from lastword.net.websocket.sending import Sender
from lastword.relay.sockets.lane_reply import LaneReply, error_for
from lastword_auditor.wire import (
    Ending,
    Envelope,
    Place,
    envelope_of,
    head_of_error,
    may_answer_command,
)

MAX_RESPONSES = 256  # on one socket, running or waiting. OpenAI runs 16
_ABOUT_RETRIES = (b"retry-after", b"retry-after-ms", b"x-should-retry")
_CONTROL = Envelope("control")
_MIDDLE = Place.MIDDLE  # quicker to look up
_ENDS, _APART = (Place.END, Place.ERROR), (Place.ANSWER, Place.ASIDE)


class Fate(Enum):
    AUDITED = auto()
    PASSED = auto()  # straight to the client
    DROPPED = auto()  # it is of an attempt that the client is not to get
    SUCCESSOR = auto()  # the upstream begins a response by itself, after steering


_AUDITED = Fate.AUDITED


class Slot:
    """A response's place in its lane."""

    def __init__(self, lane: str | None) -> None:
        self.lane = lane
        self.is_first = asyncio.Event()
        self.reply: LaneReply | None = None  # of the attempt under way, or being delivered
        self.awaits_retry = False
        self.has_left = False

    @property
    def is_busy(self) -> bool:
        """It has yet to send its request, or to deliver what it was given."""
        if self.reply is None:
            return not (self.awaits_retry or self.has_left)
        return not self.reply.is_listening


class Lanes:
    def __init__(
        self,
        client: Sender,
        agreed: Headers,
        passes_late: bool,
        on_successor: Callable[[str | None], None],
    ) -> None:
        """With `passes_late`, the client gets the rest of a response that we gave up on."""
        self.is_multiplexed = False  # it has had several lanes
        self.commands = 0  # that are not answered yet
        self.ping: bytes | None = None  # the client's, likewise
        self.on_successor: Callable[[str | None], None] | None = on_successor
        self._client = client
        self._head = for_own_reply(agreed)
        self._late = Fate.PASSED if passes_late else Fate.DROPPED
        self._queues: dict[str | None, deque[Slot]] = {}
        self._names: set[str | None] = set()  # the first two
        self._are_echoed = False  # not every server knows of lanes
        self._abandoned: set[str | None] = set()
        self._erred: Slot | None = None  # its `error` may be followed by `response.failed`
        self._latest: Slot | None = None  # that was given a message. No other may overtake that
        self._can_go_on = asyncio.Event()

    @property
    def is_idle(self) -> bool:
        return not self._queues

    @property
    def is_full(self) -> bool:
        return sum(map(len, self._queues.values())) + len(self._abandoned) >= MAX_RESPONSES

    def enter(self, lane: str | None) -> Slot:
        if not self.is_multiplexed:
            self._names.add(lane)
            self.is_multiplexed = len(self._names) > 1
        queue = self._queues.setdefault(lane, deque())
        queue.append(slot := Slot(lane))
        queue[0].is_first.set()
        return slot

    def leave(self, slot: Slot) -> None:
        queue, slot.reply, slot.has_left = self._queues[slot.lane], None, True
        queue.remove(slot)
        if queue:
            queue[0].is_first.set()
        else:
            del self._queues[slot.lane]
        if self.is_idle:
            self.commands = 0
        self.wake()

    def abandon(self, slot: Slot) -> None:
        """Its attempt is over, and the upstream may yet go on with it."""
        self._abandoned.add(slot.lane)

    def end_replies(self, ending: Ending) -> None:
        """The upstream's socket has ended."""
        self._abandoned.clear()
        self._erred = None
        for reply in self._replies():
            if ending is Ending.END_OF_BODY and not reply.status:
                reply.begin(200, self._head)  # it was cut before its first event
            reply.end(error_for(ending))

    def wake(self) -> None:
        self._can_go_on.set()

    def take(self, messages: deque[Frame]) -> bool:
        """Removes those that can be taken now. False if `catch_up` must precede any more."""
        filling: LaneReply | None = None  # messages that follow each other make one chunk
        while messages:
            message = messages[0]
            data = bytes(message.data)
            event = _CONTROL if message.opcode in CTRL_OPCODES else envelope_of(data)
            place, lane = event.place, event.lane
            slot = queue[0] if (queue := self._queues.get(lane)) else self._other_slot(lane, place)
            reply = slot.reply if slot else None
            is_usual = place is _MIDDLE and not (self._abandoned or self._erred)
            fate = _AUDITED if reply and is_usual else self._fate(event, data, slot)
            if filling and not (reply is filling and fate is _AUDITED):
                filling.flush()
                filling = None
            latest = self._latest
            if (slot and slot.is_busy) or (latest is not slot and latest and latest.is_busy):
                self._can_go_on.clear()
                break
            if fate is Fate.SUCCESSOR and self.on_successor:
                self.on_successor(lane)
                continue
            messages.popleft()
            self._are_echoed |= lane is not None
            if not is_usual:
                self._note(message, event, slot, fate)
            if reply and fate is _AUDITED:
                if not reply.status:
                    self._begin(reply, data, place)
                reply.add(message.opcode, data, not is_usual and place in _ENDS)
                filling, self._latest = reply, slot
            elif fate is Fate.PASSED:
                self._client.send(message.opcode, data)
        if filling:
            filling.flush()
        return not (messages or self._client.is_behind)

    async def catch_up(self, is_waiting: bool) -> None:
        """It `is_waiting` if `take` has left a message."""
        if self._client.is_behind:
            for reply in self._replies():  # or each would blame its upstream for the silence
                if reply.status:
                    reply.wake()
            await self._client.drain()
        await asyncio.sleep(0)
        if is_waiting:
            await self._can_go_on.wait()

    def _replies(self) -> list[LaneReply]:
        return [reply for queue in self._queues.values() if (reply := queue[0].reply)]

    def _other_slot(self, lane: str | None, place: Place) -> Slot | None:
        """An error names no lane if the lane's name was what the upstream refused."""
        for slot in (queue[0] for queue in self._queues.values() if lane is None):
            has_begun = slot.reply is not None and slot.reply.status != 0
            if not self._are_echoed or (place is Place.ERROR and not has_begun):
                return slot
        return None

    def _fate(self, event: Envelope, data: bytes, slot: Slot | None) -> Fate:
        place, lane, erred = event.place, slot.lane if slot else event.lane, self._erred
        if place in _APART:
            return Fate.PASSED
        if lane in self._abandoned and not (place is Place.START and slot):
            return self._late
        if erred and erred.lane == lane and event.type == "response.failed":
            return Fate.DROPPED if slot is erred else Fate.PASSED
        if slot is None:
            may_begin = place is Place.START and self.on_successor and not self.is_full
            return Fate.SUCCESSOR if may_begin else Fate.PASSED
        if slot.reply is None:
            return Fate.DROPPED
        is_open = place is Place.ERROR and self.commands and slot.reply.status
        return Fate.PASSED if is_open and may_answer_command(data) else Fate.AUDITED

    def _note(self, message: Frame, event: Envelope, slot: Slot | None, fate: Fate) -> None:
        place, lane = event.place, slot.lane if slot else event.lane
        if message.opcode is Opcode.PONG:
            self.ping = None
        if place is Place.ANSWER or (place is Place.ERROR and fate is Fate.PASSED):
            self.commands = max(0, self.commands - 1)
        if place in _APART:
            return
        if place in _ENDS or fate is Fate.AUDITED:
            self._abandoned.discard(lane)
        if self._erred and self._erred.lane == lane:
            self._erred = None
        if place is Place.ERROR and fate is Fate.AUDITED and slot and slot.reply:
            self._erred = slot if slot.reply.status else self._erred

    def _begin(self, reply: LaneReply, data: bytes, place: Place) -> None:
        status, headers = head_of_error(data) if place is Place.ERROR else (None, [])
        told = [pair for pair in headers if pair[0] in _ABOUT_RETRIES]
        reply.begin(status or 200, self._head + for_own_reply(headers) + told)
