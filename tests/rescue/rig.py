"""The whole relay in this process, with no socket, to cut a reply thousands of times."""

import json
from contextlib import asynccontextmanager
from dataclasses import dataclass, field

from lastword.net.downstream import ClientRequest
from lastword.net.transport.base import PulledBody, ReadError
from lastword.relay.exchange import Exchange
from lastword.relay.intake import Intake
from lastword.runtime.config import build_config
from lastword.runtime.service import Service
from lastword.settings import Settings
from lastword.settings.schema import BUILT_IN_UPSTREAMS

NOWHERE = {"base_url": "http://127.0.0.1:1"}


class Body(PulledBody):
    """An upstream's reply."""

    def __init__(self, *chunks, status=200, is_reset=False, media_type=b"text/event-stream"):
        async def play():
            for chunk in chunks:
                if chunk:
                    yield chunk
            if is_reset:
                raise ReadError

        super().__init__(play())
        self._at_once = chunks[0] if len(chunks) == 1 and not is_reset else None
        self.status, self.headers = status, [(b"content-type", media_type)]

    def push_arrived(self, take):
        """A short reply can come whole with its head, and then nobody waits for the client."""
        if self._at_once is None:
            return True
        take(self._at_once)
        return False

    async def aclose(self):
        await self._chunks.aclose()


@dataclass
class Got:
    """The client's connection, and then what it got."""

    unread: list
    status: int | None = None
    pieces: list = field(default_factory=list)
    is_whole: bool = False
    record: object = None
    amend_headers = None

    @property
    def body(self):
        return b"".join(self.pieces)

    async def read(self):
        return self.unread.pop() if self.unread else None

    def watch(self, on_gone):
        pass

    def start(self, status, headers):
        assert self.status is None, "two heads"
        self.status = status

    def write(self, data):
        assert self.status and not self.is_whole
        self.pieces.append(bytes(data))
        return True

    def end(self):
        self.is_whole = True

    async def drain(self):
        pass


class Relay:
    is_proxied = False

    def __init__(self, settings):
        upstreams = dict.fromkeys(BUILT_IN_UPSTREAMS, NOWHERE) | {"up": NOWHERE | settings}
        given = {"stream_log": False, "open_access": True, "upstreams": upstreams}
        given |= {"mode": "rescue", "retry_backoff": 1e-9, "retry_budget": 20}
        given |= {"retries": settings.get("retries", 2)}
        self.service = Service(build_config(Settings.model_validate(given), {}))
        self.service.config.upstreams["up"].transport = self
        self.service.publish = lambda record: setattr(self.got, "record", record.summary)

    async def send(self, request, connect_timeout):
        self.requests.append(request)
        return self._provider(request)

    async def aclose(self):
        pass

    async def ask(self, path, asked, *replies, method="POST"):
        """`replies` are bodies in turn, or one function of the request."""
        queue, self.requests = list(replies), []
        self._provider = replies[0] if callable(replies[0]) else lambda request: queue.pop(0)
        body, (path, _, query) = json.dumps(asked).encode(), f"/up{path}".partition("?")
        body = body if method == "POST" else b""
        headers = [(b"host", b"localhost"), (b"content-length", b"%d" % len(body))]
        request = ClientRequest(
            method=method, path=path, raw_path=path.encode(), query=query.encode(), headers=headers
        )
        self.got = Got([body])
        await Exchange(self.service, Intake(request, self.service.config), self.got).run()
        return self.got


@asynccontextmanager
async def relay(**settings):
    made = Relay(settings)
    free = made.service.rescue_budget.free
    try:
        yield made
        assert made.service.rescue_budget.free == free
    finally:
        await made.service.aclose()
