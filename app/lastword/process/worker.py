"""A process that serves, alone or as one of several: its uvicorn, and how it leaves the port."""

import asyncio
import contextlib
import ctypes
import logging
import selectors
import signal
import socket
import struct
import sys
from collections.abc import Callable, Set
from functools import partial
from types import FrameType
from typing import TYPE_CHECKING

import uvicorn
from starlette.types import ASGIApp

from lastword.net.server.protocol import SHARED
from lastword.runtime.shutdown import SHUTDOWN, wait
from lastword.settings import Settings

if TYPE_CHECKING:
    from lastword.process.reload import Reread

HANDSHAKE_SECONDS = 0.02  # for connections that are being made as the port closes
ARRIVAL_SECONDS = 1  # to accept those, and as long again for their requests
_SO_ATTACH_FILTER = 26
# In classic BPF: load TCP's flags, and if SYN is set drop the packet, else keep it.
_DROP_SYN = ((0x30, 0, 0, 13), (0x45, 0, 1, 2), (0x06, 0, 0, 0), (0x06, 0, 0, 0xFFFFFFFF))


def build_app(settings: Settings, reread: "Reread") -> ASGIApp:
    from lastword.process.application import create_app

    logging.captureWarnings(True)
    return create_app(settings, reread)


class Server(uvicorn.Server):
    """It puts our `Shutdown` ahead of its own."""

    def __init__(
        self, config: uvicorn.Config, all_leave: Callable[[], bool] = lambda: True
    ) -> None:
        """A worker may be stopped alone, and the port must then stay open for the others."""
        super().__init__(config)
        self._all_leave = all_leave

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        self._loop, self._listeners = asyncio.get_running_loop(), sockets or []
        await super().startup(sockets)

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        leave = partial(super().handle_exit, sig, None)
        if not self.started:
            leave()
            return
        begin = self.lifespan.state[SHUTDOWN].begin
        self._loop.call_soon_threadsafe(begin, self._close_port, leave, sig == signal.SIGINT)

    async def _close_port(self) -> Set[asyncio.Task[None]]:
        """Gives the requests that got in.

        A load balancer sends a request elsewhere if its connection is refused. It can't if the
        connection is reset, as those are that the system has made and we have yet to accept.
        """
        with contextlib.suppress(OSError), selectors.DefaultSelector() as backlog:
            for listener in self._listeners:
                if self._all_leave():
                    _make_no_more_connections(listener)
                backlog.register(listener, selectors.EVENT_READ)
            await asyncio.sleep(HANDSHAKE_SECONDS)
            await wait(ARRIVAL_SECONDS, until=lambda: not backlog.select(0))
        for server in self.servers:
            server.close()
        await asyncio.sleep(0.001)  # the last that were accepted are set up
        heads = self.lifespan.state[SHARED].awaited_heads
        await wait(ARRIVAL_SECONDS, until=lambda: heads.is_empty)
        return set(self.server_state.tasks)


def _make_no_more_connections(listener: socket.socket) -> None:
    """A client that is ignored now tries again in a second, and is then refused."""
    if sys.platform == "linux":
        steps = b"".join(struct.pack("HBBI", *step) for step in _DROP_SYN)
        code = ctypes.create_string_buffer(steps)
        program = struct.pack("HP", len(_DROP_SYN), ctypes.addressof(code))
        with contextlib.suppress(OSError):
            listener.setsockopt(socket.SOL_SOCKET, _SO_ATTACH_FILTER, program)
