"""Runs the application under uvicorn, in one process or in several."""

import contextlib
import functools
import signal
import socket
import sys
from typing import TYPE_CHECKING

import uvicorn

from lastword.net.server.protocol import HttpProtocol
from lastword.net.server.tls import TlsLayer
from lastword.process import hangups
from lastword.process.stderr_log import logging_config
from lastword.process.supervisor import Supervisor
from lastword.process.worker import build_app
from lastword.settings import Settings

if TYPE_CHECKING:
    from lastword.process.reload import Reread

BACKLOG = 4096
FLUSH_SECONDS = 3  # after `Shutdown` has drained, for what is written and not yet sent


def listen(settings: Settings) -> socket.socket:
    family = socket.AF_INET6 if ":" in settings.host else socket.AF_INET
    dual = settings.host == "::" and socket.has_dualstack_ipv6()
    address = (settings.host, settings.port)
    listener = socket.create_server(address, family=family, backlog=BACKLOG, dualstack_ipv6=dual)
    if hasattr(socket, "TCP_USER_TIMEOUT"):
        # A socket that we close first waits to be read, and its client may never read again.
        patience = max(settings.upstream(name).client_timeout for name in settings.upstreams)
        milliseconds = min(int(2 * patience * 1000), 2**31 - 1)
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, milliseconds)
    return listener


def serve(settings: Settings, listener: socket.socket, reread: "Reread") -> None:
    hangups.hold()
    _allow_many_sockets()
    config = uvicorn.Config(
        functools.partial(build_app, settings, reread),
        factory=True,
        workers=settings.workers,
        http=TlsLayer if settings.tls_cert_file else HttpProtocol,
        ws="none",
        interface="asgi3",
        lifespan="on",
        backlog=BACKLOG,
        log_config=logging_config(settings.log_level),
        log_level="error" if settings.log_level == "error" else "warning",
        access_log=False,
        proxy_headers=False,
        timeout_graceful_shutdown=FLUSH_SECONDS,
    )
    if settings.workers == 1:
        # uvicorn raises the signal again once it has stopped, and a clean stop should exit 0.
        signal.signal(signal.SIGTERM, lambda *_: None)
        uvicorn.Server(config).run([listener])
    else:
        Supervisor(config, listener, settings, reread).run()


def _allow_many_sockets() -> None:
    """Each stream takes two, and the usual soft limit of 1,024 would be a hidden cap."""
    if sys.platform != "win32":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        for wanted in (hard, max(soft, 10_240)):  # macOS refuses its own hard limit
            with contextlib.suppress(ValueError, OSError):
                resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
                break
