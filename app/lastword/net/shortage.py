"""This machine has run out of something that a connection needs. No upstream is to blame."""

import errno
import logging
import socket
import sys
from time import monotonic

OPEN_FILES = "open_files"
SPARE_FILES = 8  # to accept and answer the connections that are refused for want of them
QUIET_SECONDS = 60
_LIMITS = {
    errno.EMFILE: OPEN_FILES,
    errno.ENFILE: OPEN_FILES,
    errno.EADDRNOTAVAIL: "local_ports",
    errno.EADDRINUSE: "local_ports",
    errno.ENOMEM: "socket_memory",
    errno.ENOBUFS: "socket_memory",
}
_quiet_until: dict[str, float] = {}
logger = logging.getLogger(__name__)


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


def warn_of(limit: str) -> None:
    if monotonic() >= _quiet_until.get(limit, 0):
        _quiet_until[limit] = monotonic() + QUIET_SECONDS
        logger.warning("this machine has run out of %s, so an upstream could not be called", limit)
