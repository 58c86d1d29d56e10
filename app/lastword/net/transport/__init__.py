"""How requests reach an upstream: a `Transport`, from `base`, that is made for long streams."""

import ssl

import httpx

from lastword.net.transport.base import Transport
from lastword.net.transport.dial import Route
from lastword.net.transport.on_httpx import HttpxTransport
from lastword.net.transport.on_sockets import SocketTransport
from lastword.net.transport.pool import CAUTIOUS_IDLE_SECONDS
from lastword.net.transport.proxy_rules import proxy_for
from lastword.net.transport.tls import make_ssl_context

__all__ = ["make_ssl_context", "open_transport"]


def open_transport(
    url: httpx.URL, ssl_context: ssl.SSLContext, idle_seconds: float = CAUTIOUS_IDLE_SECONDS
) -> Transport:
    """A transport for the origin of `url`, through the environment's proxy if it names one."""
    if url.scheme not in ("http", "https") or not url.host:
        raise ValueError("an upstream's URL must start with http:// or https:// and name a host")
    proxy = proxy_for(url, ssl_context)
    if proxy and proxy.url.scheme != "http":
        return HttpxTransport(url, ssl_context, proxy)
    for_upgrades = Route(url, ssl_context, proxy, tunnels=True)
    return SocketTransport(Route(url, ssl_context, proxy), idle_seconds, for_upgrades)
