"""A connection after its 101, when bytes go both ways with no HTTP round them."""

from typing import Protocol

SWITCHING = 101
UPGRADE = [(b"connection", b"Upgrade"), (b"upgrade", b"websocket")]
CLOSING_SECONDS = 5  # for a peer to answer a close


class Outlet(Protocol):
    def write(self, data: bytes) -> bool:
        """False if the peer is behind. Once it has gone, bytes are dropped."""

    async def drain(self) -> None:
        """It waits while the peer is behind."""


class ClientDuplex(Outlet, Protocol):
    has_stalled: bool  # it was cut off, for not reading or for a long silence both ways

    async def read(self) -> bytes | None:
        """None once the client has gone, after all that it sent."""

    async def aclose(self) -> None:
        """What the client still sends is dropped for a while, or a reset could erase our words."""
