"""Which response each of the upstream's messages belongs to.

A lane runs one response at a time. Those that wait are not sent yet, so a retry keeps its place.
"""

import asyncio
from collections import deque
from collections.abc import Callable
from enum import Enum, auto

from websockets.frames import CTRL_OPCODES, Opcode

from lastword.net.headers import Headers, for_own_reply
from lastword.net.websocket.reading import Fragment
from lastword.net.websocket.sending import Sender
from lastword.relay.sockets.lane_reply import LaneReply, error_for
from lastword_auditor.wire import (
    Ending,
    Envelope,
    EventRole,
    head_of_error,
    is_about_buffer,
    is_rejection,
    read_event,
)

MAX_RESPONSES = 256  # on one socket, running or waiting. OpenAI runs 16
_CONTROL = Envelope(), EventRole.ASIDE
_MIDDLE = EventRole.MIDDLE  # quicker to look up
_ENDS, _APART = (EventRole.END, EventRole.ERROR), (EventRole.ANSWER, EventRole.ASIDE)


class Fate(Enum):
    AUDITED = auto()
    PASSED = auto()  # straight to the client
    DROPPED = auto()  # it is of an attempt that the client is not to get
    SUCCESSOR = auto()  # the upstream begins a response by itself, after steering


class LaneSlot:
    """A response's place in its lane."""

    def __init__(self, lane: str | None) -> None:
        self.lane = lane
        self.is_first = asyncio.Event()
        self.reply: LaneReply | None = None  # of the attempt under way, or being delivered
        self.awaits_retry = False

    @property
    def has_begun(self) -> bool:
        return self.reply is not None and self.reply.status != 0

    @property
    def is_busy(self) -> bool:
        """It has yet to send its request, or to deliver what it was given."""
        return not (self.reply.is_listening if self.reply else self.awaits_retry)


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
        self._head = for_own_reply(agreed)  # with its request id
        self._late = Fate.PASSED if passes_late else Fate.DROPPED
        self._queues: dict[str | None, deque[LaneSlot]] = {}
        self._names: set[str | None] = set()  # the first two
        self._goes_by_name = False  # until then, the server may be one that knows of no lanes
        self._abandoned: dict[str | None, bool] = {}  # whether that response has begun
        self._erred: dict[str | None, LaneSlot] = {}  # `response.failed` may follow its `error`
        self._lane_freed = asyncio.Event()
        self._latest: LaneSlot | None = None  # that was given a message
        # Its reply, while nothing else has come since. Its messages in one read make one chunk.
        self._flowing: LaneReply | None = None
        self._its_lane: str | None = None
        self._can_go_on = asyncio.Event()

    @property
    def is_idle(self) -> bool:
        return not self._queues

    @property
    def is_full(self) -> bool:
        return sum(map(len, self._queues.values())) + len(self._abandoned) >= MAX_RESPONSES

    def enter(self, lane: str | None) -> LaneSlot:
        if not self.is_multiplexed:
            self._names.add(lane)
            self.is_multiplexed = len(self._names) > 1
        self._goes_by_name |= lane is None
        queue = self._queues.setdefault(lane, deque())
        queue.append(slot := LaneSlot(lane))
        queue[0].is_first.set()
        return slot

    def leave(self, slot: LaneSlot) -> None:
        if slot is self._latest:
            self._latest = self._flowing = None
        queue, slot.reply = self._queues[slot.lane], None
        queue.remove(slot)
        if queue:
            queue[0].is_first.set()
        else:
            del self._queues[slot.lane]
        if self.is_idle:
            self.commands = 0
        self.wake()

    def abandon(self, slot: LaneSlot) -> None:
        """Its attempt is over, and the upstream may yet go on with it."""
        self._abandoned[slot.lane] = slot.has_begun

    def is_blocked(self, lane: str | None) -> bool:
        """The answer to a request that we gave up on could be taken for the next one's."""
        return self._abandoned.get(lane) is False and self._late is Fate.DROPPED

    async def until_free(self, lane: str | None) -> None:
        while self.is_blocked(lane):
            self._lane_freed.clear()
            await self._lane_freed.wait()

    def end_replies(self, ending: Ending) -> None:
        """The upstream's socket has ended."""
        self._abandoned.clear()
        self._erred.clear()
        self._lane_freed.set()
        for reply in self._replies():
            if ending is Ending.END_OF_BODY and not reply.status:
                reply.begin(200, self._head)  # it was cut before its first event
            reply.end(error_for(ending))

    def wake(self) -> None:
        self._can_go_on.set()

    def take(self, messages: deque[Fragment]) -> bool:
        """Removes those that can be taken now. False if `catch_up` must precede any more."""
        while messages:
            message = messages[0]
            is_control = message.opcode in CTRL_OPCODES
            event, role = _CONTROL if is_control else read_event(message.outline or message.data)
            reply = self._flowing
            if reply and role is _MIDDLE and event.lane == self._its_lane and reply.is_listening:
                reply.add(messages.popleft())
            elif self._place(message, event, role):
                messages.popleft()
            else:
                self._can_go_on.clear()
                break
        if self._flowing:
            self._flowing.flush()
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

    async def until_delivered(self) -> None:
        while self._latest and self._latest.is_busy:
            self._can_go_on.clear()
            await self.catch_up(is_waiting=True)
        await self._client.drain()

    def _place(self, message: Fragment, event: Envelope, role: EventRole) -> bool:
        """False if it must wait, since it could overtake what a response has yet to deliver."""
        queue = self._queues.get(event.lane)
        slot = queue[0] if queue else self._other_slot(message, event.lane, role)
        fate, reply = self._fate(message, event, role, slot), slot.reply if slot else None
        if self._flowing and not (reply is self._flowing and fate is Fate.AUDITED):
            self._flowing.flush()
            self._flowing = None
        if any(each and each.is_busy for each in (slot, self._latest)):
            return False
        if fate is Fate.SUCCESSOR and self.on_successor:
            self.on_successor(event.lane)
            return False
        self._note(message, event, role, slot, fate)
        if fate is Fate.PASSED:
            self._client.send(message.opcode, message.data)
        elif reply and fate is Fate.AUDITED:
            if not reply.status:
                self._begin(reply, message.text, role)
            (reply.add_last if role in _ENDS else reply.add)(message)
            self._flowing, self._its_lane, self._latest = reply, event.lane, slot
        return True

    def _replies(self) -> list[LaneReply]:
        return [reply for queue in self._queues.values() if (reply := queue[0].reply)]

    def _other_slot(self, message: Fragment, lane: str | None, role: EventRole) -> LaneSlot | None:
        """An error names no lane if the lane's name was what the upstream refused."""
        for slot in (queue[0] for queue in self._queues.values() if lane is None):
            is_refused = (
                role is EventRole.ERROR and not slot.has_begun and is_rejection(message.text)
            )
            if is_refused or not self._goes_by_name:
                return slot
        return None

    def _fate(
        self, message: Fragment, event: Envelope, role: EventRole, slot: LaneSlot | None
    ) -> Fate:
        lane = slot.lane if slot else event.lane
        if role in _APART:
            return Fate.PASSED
        is_next = slot and slot.reply and role in (EventRole.START, EventRole.ERROR)
        if lane in self._abandoned and not is_next:
            return self._late
        if lane in self._erred and event.type == "response.failed":
            return Fate.DROPPED if slot is self._erred[lane] else Fate.PASSED
        if slot is None:
            may_begin = role is EventRole.START and self.on_successor and not self.is_full
            return Fate.SUCCESSOR if may_begin else Fate.PASSED
        if slot.reply is None:
            return Fate.DROPPED
        may_answer = role is EventRole.ERROR and self.commands and is_rejection(message.text)
        is_answer = may_answer and (slot.has_begun or is_about_buffer(event))
        return Fate.PASSED if is_answer else Fate.AUDITED

    def _note(
        self,
        message: Fragment,
        event: Envelope,
        role: EventRole,
        slot: LaneSlot | None,
        fate: Fate,
    ) -> None:
        lane = slot.lane if slot else event.lane
        self._goes_by_name |= event.lane is not None
        if message.opcode is Opcode.PONG:
            self.ping = None
        if role is EventRole.ANSWER or (role is EventRole.ERROR and fate is Fate.PASSED):
            self.commands = max(0, self.commands - 1)
        if role in _APART:
            return
        if lane in self._abandoned:
            self._abandoned[lane] = True
            self._lane_freed.set()
            if role in _ENDS or fate is Fate.AUDITED:
                del self._abandoned[lane]
        self._erred.pop(lane, None)
        if slot and slot.has_begun and role is EventRole.ERROR and fate is Fate.AUDITED:
            self._erred[lane] = slot
            if len(self._erred) > MAX_RESPONSES:
                del self._erred[next(iter(self._erred))]

    def _begin(self, reply: LaneReply, data: bytes, role: EventRole) -> None:
        status, headers = head_of_error(data) if role is EventRole.ERROR else (None, [])
        reply.begin(status or 200, self._head + headers)
