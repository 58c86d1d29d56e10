"""This machine has run out of something that a connection needs. No upstream is to blame."""

import asyncio
import errno
import socket
import sys
from collections.abc import Callable

OPEN_FILES = "open_files"
SPARE_FILES = 8  # to accept and answer the connections that are refused for want of them
_LIMITS = {
    errno.EMFILE: OPEN_FILES,
    errno.ENFILE: OPEN_FILES,
    errno.EADDRNOTAVAIL: "local_ports",
    errno.EADDRINUSE: "local_ports",
    errno.ENOMEM: "socket_memory",
    errno.ENOBUFS: "socket_memory",
}


def shortage_behind(error: BaseException) -> str | None:
    """The name of the limit that made a look-up or a connection fail, if one did."""
    if isinstance(error, socket.gaierror) or getattr(error, "errno", None) == errno.EBUSY:
        return shortage_now()  # a resolver that can open nothing seldom says so
    return _LIMITS.get(getattr(error, "errno", 0))


def shortage_now() -> str | None:
    try:
        socket.socket().close()
    except OSError as error:
        return _LIMITS.get(error.errno or 0)
    return None


def usable_files() -> int:
    """Descriptors are given out from the lowest, so one with this number shows that few remain."""
    if sys.platform == "win32":
        return sys.maxsize
    import resource

    limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    return sys.maxsize if limit == resource.RLIM_INFINITY else limit - SPARE_FILES


async def watch_files(note_refusal: Callable[[str], None]) -> None:
    """With none left, the event loop drops new connections and tells nobody."""
    while True:
        await asyncio.sleep(1)
        if limit := shortage_now():
            note_refusal(limit)
