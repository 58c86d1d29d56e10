"""A socket that is not audited. Its bytes pass as they come, whatever its two ends have agreed."""

import asyncio

from websockets.exceptions import ProtocolError
from websockets.frames import Frame, Opcode

from lastword.net.duplex import ClientDuplex
from lastword.net.errors import drop_tracebacks
from lastword.net.transport.base import SwitchedReply, TransportError
from lastword.net.websocket.reading import Fragments, fragments_in
from lastword.relay.sockets.closes import RESTARTING
from lastword_auditor.wire import Ending


class Tunnel:
    """It follows the upstream's frames only to know where a close of ours can stand."""

    def __init__(self, client: ClientDuplex, upstream: SwitchedReply) -> None:
        self._client = client
        self._upstream = upstream
        self._received = bytearray()
        self._frames: Fragments | None = fragments_in(self._received, False, has_extension=True)
        self._is_between_frames = True
        self._is_winding_down = self._has_left = False
        self._ending: Ending | None = None  # once a close has gone to the client

    async def run(self) -> Ending:
        up, down = asyncio.create_task(self._pass_up()), asyncio.create_task(self._pass_down())
        try:
            done, _ = await asyncio.wait([up, down], return_when=asyncio.FIRST_COMPLETED)
        finally:
            up.cancel()
            down.cancel()
        done.pop().result()
        ending = self._ending or (Ending.CLIENT_LEFT if self._has_left else Ending.CONNECTION_RESET)
        await self._client.aclose()
        return ending

    def wind_down(self) -> None:
        """The client answers our close with its own, on which the upstream closes too."""
        self._is_winding_down = True
        if self._is_between_frames and self._ending is None:
            self._ending = Ending.SHUTDOWN
            self._client.write(Frame(Opcode.CLOSE, RESTARTING).serialize(mask=False))

    async def _pass_up(self) -> None:
        while (data := await self._client.read()) is not None:
            if not self._upstream.write(data):
                await self._upstream.drain()
        self._has_left = True

    async def _pass_down(self) -> None:
        try:
            while await self._upstream.push(self._take):
                await self._client.drain()
        except TransportError as error:
            drop_tracebacks(error)

    def _take(self, chunk: bytes) -> bool:
        if self._ending is Ending.SHUTDOWN:
            return True
        is_ready, self._is_between_frames = self._client.write(chunk), False
        if self._frames is not None:
            self._follow(chunk, self._frames)
        if self._is_winding_down:
            self.wind_down()
        return is_ready

    def _follow(self, chunk: bytes, frames: Fragments) -> None:
        self._received += chunk
        try:
            while frame := next(frames):
                self._is_between_frames = frame.fin and not self._received
                if frame.opcode is Opcode.CLOSE:
                    self._ending = Ending.END_OF_BODY
        except ProtocolError:  # that is for the client to judge
            self._frames = None
