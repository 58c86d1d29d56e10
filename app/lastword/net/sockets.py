"""What the kernel knows of a connection, and the event loop does not tell."""

import contextlib
import socket
import struct
import sys

if sys.platform == "linux":
    from fcntl import ioctl
    from termios import TIOCOUTQ

_LINGER = struct.Struct("HH" if sys.platform == "win32" else "ii")


def has_unacknowledged_bytes(sock: socket.socket) -> bool:
    """Only Linux says."""
    if sys.platform == "linux":
        with contextlib.suppress(OSError, ValueError):  # the latter once the socket is gone
            return any(ioctl(sock.fileno(), TIOCOUTQ, bytes(4)))
    return False


def reset_at_close(sock: socket.socket | None, is_wanted: bool) -> None:
    """However it is closed, by the death of the process too."""
    if sock is not None:
        with contextlib.suppress(OSError, ValueError):
            sock.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, _LINGER.pack(is_wanted, 0))
