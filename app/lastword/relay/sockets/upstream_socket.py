"""One socket to an upstream: whole messages, in their order, as fast as they are taken."""

import asyncio
import io
import logging
from collections import deque
from collections.abc import Callable

from websockets.exceptions import ProtocolError
from websockets.frames import Opcode

from lastword.net.bodies.fields import read_fields, write_fields
from lastword.net.bodies.long_json import is_long
from lastword.net.errors import LimitError, drop_tracebacks
from lastword.net.transport.base import SwitchedReply, TransportError
from lastword.net.websocket.reading import PIECE_BYTES, Fragment, plain_fragments
from lastword.net.websocket.sending import Sender
from lastword.relay.delivery.held import Held
from lastword.relay.sockets.lane_reply import LONG_BYTES
from lastword.relay.sockets.lanes import Lanes
from lastword_auditor.wire import Ending
from lastword_harness.support.long_work import run_work

_FRAME_BYTES = 64  # what a frame weighs in a turn, beside its payload
COPIES = 4  # of a message: as it came, for the audit, for the delivery, and for the client
_SHORT_BYTES = 1024
_CLOSE, _CONT = Opcode.CLOSE, Opcode.CONT  # quicker to look up
logger = logging.getLogger(__name__)


class UpstreamSocket:
    def __init__(
        self,
        reply: SwitchedReply,
        lanes: Lanes,
        memory: Held,
        on_end: Callable[[bytes | None, Ending], None],
    ) -> None:
        """`on_end` is given the payload of the upstream's close, if one came."""
        self.sender = Sender(reply, masks=True)
        self._reply = reply
        self._lanes = lanes
        self._memory = memory
        self._received = bytearray()
        self._frames = plain_fragments(self._received, False, reply.headers)
        self._messages: deque[Fragment] = deque()
        self._opcode, self._fragments = Opcode.TEXT, io.BytesIO()
        self._long: Fragment | None = None  # a message that must be taken in steps
        self._end: tuple[bytes | None, Ending] | None = None
        self.reading = asyncio.create_task(self._read(on_end))

    async def _read(self, on_end: Callable[[bytes | None, Ending], None]) -> None:
        try:
            has_more = True
            while has_more and self._end is None:
                has_more = await self._reply.push(self._take)
                while not self._take(b"") and (self._messages or self._end is None):
                    await self._lanes.catch_up(bool(self._messages))
                    if self._long and not self._messages:
                        await self._hand_over(self._long)
            if self._end and self._end[0] is not None:
                self.sender.send(Opcode.CLOSE, self._end[0][:2])
        except asyncio.CancelledError:
            return  # or the task would keep its traceback, and with that all our memory
        except TransportError as error:
            drop_tracebacks(error)
        except Exception:
            logger.exception("an upstream's socket could not be read")
        finally:
            self.sender.close()
            self._memory.release()
            await self._reply.aclose()
        on_end(*self._end or (None, Ending.CONNECTION_RESET))  # so is any end without a close

    def _take(self, chunk: bytes) -> bool:
        """False if there is more to do before the next chunk."""
        self._received += chunk
        room = 0 if self._messages or self._long else PIECE_BYTES
        try:
            while room > 0 and self._end is None and (frame := next(self._frames)):
                room -= len(frame.data) + _FRAME_BYTES
                if frame.opcode is _CLOSE:
                    self._end = frame.data, Ending.END_OF_BODY
                elif frame.fin and frame.opcode is not _CONT:
                    self._messages.append(frame)
                    if not self._received:  # as a rule, and it spares a look for more
                        break
                elif self._add_fragment(frame):
                    room = 0
        except ProtocolError:
            self._end = None, Ending.CONNECTION_RESET
        return self._lanes.take(self._messages) and room > 0 and self._end is None

    def _add_fragment(self, frame: Fragment) -> bool:
        """Whether it ends a long message."""
        if frame.opcode is not _CONT:
            self._opcode = frame.opcode
        if cap := self._memory.book(COPIES * self._fragments.write(frame.data)):
            self._end = None, cap
        elif frame.fin:
            message = Fragment(self._opcode, self._fragments.getvalue())
            self._fragments = io.BytesIO()
            if len(message.data) > LONG_BYTES:
                self._long = message
            else:
                self._messages.append(message)
                self._memory.release()
        return self._long is not None

    async def _hand_over(self, message: Fragment) -> None:
        if is_long(message.data):
            message.outline = await run_work("relay", True, _short_fields, message.data)
        self._messages.append(message)
        self._long = None
        del message  # it is huge
        while not self._lanes.take(self._messages):
            await self._lanes.catch_up(bool(self._messages))
        await self._lanes.until_delivered()
        self._memory.release()


def _short_fields(message: bytes) -> bytes:
    try:
        fields = read_fields(message) or {}
    except LimitError:
        fields = {}
    return write_fields({k: v for k, v in fields.items() if len(v.view) <= _SHORT_BYTES})
