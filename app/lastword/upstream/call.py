"""What is asked of an upstream. One call can take several attempts."""

import math
from collections.abc import Awaitable, Callable
from typing import Any, Protocol

from msgspec import Struct

from lastword.net.bodies.long_json import is_long
from lastword.net.headers import Headers, find
from lastword.net.transport.base import IncomingReply, OutgoingRequest, RequestBody, SwitchedReply
from lastword.upstream.upstream import Upstream
from lastword_auditor.wire import (
    AttemptResult,
    Audit,
    Dialect,
    Ending,
    Endpoint,
    Gate,
    Judged,
    RequestInfo,
    parse,
)

NOT_GENERATION = RequestInfo(model=None, streamed=False)


class Carrier(Protocol):
    """A WebSocket that takes a call as a message, in place of the upstream's transport."""

    @property
    def is_bound(self) -> bool:
        """The call builds on what the upstream keeps for this socket, so it can't be repeated."""

    async def send(self, message: bytes) -> IncomingReply: ...

    def on_retry(self) -> None:
        """What is left of the last attempt is void."""


class Call(Struct, kw_only=True):
    upstream: Upstream
    method: str
    path: bytes  # below the upstream's base path, as the client wrote it
    query: bytes
    headers: Headers  # with the body's framing, and without Host
    body: RequestBody
    endpoint: Endpoint | None = None  # set for generation
    info: RequestInfo = NOT_GENERATION
    plain_body: bytes = b""  # of a generation request, inflated
    outline: bytes = b""  # the same without its long strings, if it has been outlined
    written_from: bytes = b""  # the request as it came, if a fallback may need it written anew
    source: str = "relay"
    declared_timeout: float = math.inf  # the wait that its client says it will bear
    inflates_reply: bool = False
    on_server_key: bool = False
    is_client_signed: bool = False  # for AWS, which checks the host and the path
    stops_at_loop: bool = True  # where `fail_on` rejects one. `observe` reads on
    refuses_stream: bool = False  # unless it is audited
    as_fallback: str | None = None  # as the settings name it
    holds_state: bool = False  # which the request refers to, so that no other upstream will do
    carrier: Carrier | None = None
    # For a handshake. It has the connection from the 101 on, and says how that ended.
    on_upgrade: Callable[[SwitchedReply], Awaitable[Ending]] | None = None

    @property
    def dialect(self) -> Dialect | None:
        return self.endpoint.dialect if self.endpoint else None

    @property
    def is_audited(self) -> bool:
        return self.endpoint is not None and not self.info.is_foreign

    @property
    def needs_socket(self) -> bool:
        return self.carrier is not None and self.carrier.is_bound

    @property
    def is_for_sdk(self) -> bool:
        """An agent reads a reply in any form, and a client's SDK in only one."""
        return self.source == "relay" and self.info.is_form_known

    def new_audit(self) -> Audit | None:
        """For one attempt."""
        if (endpoint := self.endpoint) is None or self.info.is_foreign:
            return None
        expected = endpoint.framing_for(self.info)
        return Audit(
            endpoint.dialect,
            self.upstream.audit_options,
            expected,
            self.info,
            readable=(expected,) if self.is_for_sdk else (),
            stops_at_loop=self.stops_at_loop,
            may_be_foreign=endpoint.is_shared and not self._must_be_in(endpoint.dialect),
        )

    @property
    def is_long(self) -> bool:
        """Whether writing its body anew would hold the event loop."""
        return is_long(self.plain_body)

    def _must_be_in(self, dialect: Dialect) -> bool:
        """Whether a reply in any other format is a fault, though others use the path too."""
        # Where the path names the model, one upstream serves every vendor's format.
        if self.upstream.dialect is dialect or (self.refuses_stream and self.info.streamed):
            return True
        own = dialect.own_client
        return own is not None and find(self.headers, b"user-agent").startswith(own)

    def read_outline(self) -> dict[str, Any] | None:
        request = parse(self.outline or self.plain_body)
        return request if isinstance(request, dict) else None

    def drop_body(self) -> None:
        """For when no attempt will send it again: its reply may stream for minutes."""
        self.body = self.plain_body = self.outline = self.written_from = b""

    @property
    def target(self) -> bytes:
        path = (self.upstream.base_path + self.path) or b"/"
        return b"%s?%s" % (path, self.query) if self.query else path

    def send(self, body: RequestBody, signature: Headers) -> Awaitable[IncomingReply]:
        if self.carrier is not None:
            assert isinstance(body, bytes), "a message is read whole"
            return self.carrier.send(body)
        upstream = self.upstream
        sent = [(b"host", upstream.host), *self.headers, *signature]
        request = OutgoingRequest(self.method, self.target, sent, body)
        request.is_upgrade = self.on_upgrade is not None
        return upstream.transport.send(request, upstream.settings.connect_timeout)


class ReceiverStopped(Exception):
    """A receiver ends the attempt, for a reason of Lastword's own."""

    def __init__(self, ending: Ending) -> None:
        super().__init__(ending)
        self.ending = ending


class ReplyReader(Protocol):
    """Whom an attempt gives its reply."""

    def on_head(self, status: int, headers: Headers) -> None: ...

    def on_chunk(self, chunk: bytes, events: list[Judged]) -> bool:
        """False if it needs `drain` before the next. It may be called outside any task."""

    async def drain(self) -> None:
        """The upstream is not read meanwhile, and its deadlines stand still."""


class Receiver(ReplyReader, Protocol):
    """Whoever a call is for."""

    def on_attempt(
        self, call: Call, audit: Audit | None, may_retry: bool, gate: Gate | None
    ) -> None:
        """`may_retry` says whether another attempt could follow. It shows what a `gate` allows."""

    def on_open(self) -> None:
        """The gate has opened for good, so no attempt will be joined to this one."""

    async def on_release(self) -> None:
        """The gate has let more through, though no chunk came."""

    async def on_end(self, result: AttemptResult, last_event: Judged | None) -> bool:
        """Whether it rejects a reply that the audit passed. `last_event` came with the end."""

    @property
    def committed(self) -> bool:
        """It has made this attempt its last, however that ends."""

    async def on_retry(self) -> None:
        """Another attempt will follow, after a wait."""

    async def on_rescue(self, audit: Audit) -> None:
        """Its reply broke, and may go on. This audit is about to hear what the gate let through."""

    def on_join(self, gate: Gate) -> None:
        """It goes on, with that audit. What the last gate kept back is void."""
