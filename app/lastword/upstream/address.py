"""Whether an upstream is on this machine or a private network, where it may ask for no key."""

import asyncio
import ipaddress
import math
import socket
from time import monotonic

import httpx

from lastword.http.errors import HttpError
from lastword_auditor.wire import PROVIDERS

FRESH_SECONDS = 30
_PUBLIC_HOSTS = frozenset(httpx.URL(known.base_url).host for known in PROVIDERS.values())
_PRIVATE_ENDINGS = (".localhost", ".local", ".internal", ".svc", ".lan", ".corp", ".home.arpa")


class Address:
    def __init__(self, host: str, timeout: float, is_proxied: bool) -> None:
        self._host = host.rstrip(".")
        self._timeout = timeout
        self._is_proxied = is_proxied
        self._is_private = True  # behind a forward proxy, a name may never be found here
        self._due = -math.inf  # for a look-up
        self._lookup: asyncio.Task[None] | None = None
        self._has_answer = False
        try:
            self._settle(_is_private(host), math.inf)
        except ValueError:
            if "." not in self._host or self._host.endswith(_PRIVATE_ENDINGS):
                self._settle(True, math.inf)
            elif self._host in _PUBLIC_HOSTS:  # they ask for a key, wherever a VPN sends them
                self._settle(False, math.inf)

    @property
    def is_always_public(self) -> bool:
        """With no look-up, whose answer could change."""
        return self._due == math.inf and not self._is_private

    async def is_private(self) -> bool:
        """A request waits for the first look-up alone. Raises `HttpError` if nothing is known."""
        if monotonic() > self._due and (self._lookup is None or self._lookup.done()):
            self._lookup = asyncio.create_task(self._look_up())
        if self._lookup is not None and not self._has_answer:
            await asyncio.shield(self._lookup)
        if not self._has_answer:
            raise HttpError(502, "connect_error", "the upstream's address can't be looked up")
        return self._is_private

    def _settle(self, is_private: bool, seconds: float) -> None:
        self._is_private, self._has_answer, self._due = is_private, True, monotonic() + seconds

    async def _look_up(self) -> None:
        loop = asyncio.get_running_loop()
        try:
            async with asyncio.timeout(self._timeout):
                found = await loop.getaddrinfo(self._host, None, type=socket.SOCK_STREAM)
            self._settle(any(_is_private(str(entry[4][0])) for entry in found), FRESH_SECONDS)
        except (OSError, ValueError):
            if self._has_answer or self._is_proxied:
                self._settle(self._is_private, FRESH_SECONDS)


def _is_private(text: str) -> bool:
    address = ipaddress.ip_address(text)
    return not (getattr(address, "ipv4_mapped", None) or address).is_global
