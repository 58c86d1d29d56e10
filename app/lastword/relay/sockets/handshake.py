"""An upgrade: its request to the upstream, and who takes the socket if that agrees."""

from urllib.parse import unquote

from lastword.net import headers
from lastword.net.bodies.memory import Share
from lastword.net.downstream import ClientRequest, Upgradable
from lastword.net.duplex import SWITCHING, UPGRADE
from lastword.net.errors import HttpError
from lastword.net.headers import Headers
from lastword.net.transport.base import SwitchedReply
from lastword.net.websocket.reading import DEFLATE, EXTENSIONS
from lastword.relay.client import Client
from lastword.relay.delivery.failure import unaudited_stream
from lastword.relay.exchange import Exchange
from lastword.relay.intake import Intake
from lastword.relay.sockets.responses_socket import ResponsesSocket
from lastword.relay.sockets.terms import SocketTerms
from lastword.relay.sockets.tunnel import Tunnel
from lastword.runtime.auth.credentials import SUBPROTOCOLS
from lastword.runtime.auth.lending import for_socket
from lastword.runtime.service import Service
from lastword.upstream.call import Call
from lastword.upstream.upstream import Upstream
from lastword_auditor.wire import ON_SOCKET, WEBSOCKET, Ending, mapped_endpoint


class HandshakeIntake(Intake):
    """Its `endpoint` is that of the messages to come. A refusal is judged as their failure."""

    async def to_call(self, upstream: Upstream, client: Client, share: Share) -> Call:
        request, gate = self.request, self.config.access
        if request.method != "GET" or request.has_body or request.http_version != "1.1":
            raise HttpError(400, "invalid_upgrade", "an upgrade is a GET in HTTP/1.1, with no body")
        await gate.check_upstream(request, upstream)
        if self.endpoint is None and upstream.settings.refuse_unaudited:
            raise unaudited_stream(upstream.name)
        call = self._streamed_through(upstream, client)
        call.headers = UPGRADE + (_readable(call.headers) if self.endpoint else call.headers)
        jwts = await self.config.users.jwts_in(request)
        return for_socket(call, request, gate, jwts, self.endpoint)

    def _settle_endpoint(self, upstream: Upstream) -> None:
        self.endpoint = None
        if named := upstream.settings.dialect_at(unquote(self._path_below)):
            is_ours = named == ON_SOCKET.dialect.name
            self.endpoint = mapped_endpoint(ON_SOCKET.dialect) if is_ours else None
        elif ON_SOCKET.matches(WEBSOCKET, self.request.path, ""):
            self.endpoint = ON_SOCKET


class Handshake(Exchange):
    _intake: HandshakeIntake
    _tunnel: Tunnel | None = None

    def __init__(self, service: Service, request: ClientRequest, downstream: Upgradable) -> None:
        super().__init__(service, HandshakeIntake(request, service.config), downstream)
        self._downstream = downstream

    def stop(self) -> None:
        """Each response is stopped by itself, and the last to end closes its socket."""
        if self._tunnel is not None:
            self._tunnel.wind_down()
        elif self._client.status != SWITCHING:
            super().stop()

    async def run(self) -> None:
        try:
            await super().run()
        finally:
            for attempt in self._driver.attempts:
                attempt.call.on_upgrade = None  # it refers back to us

    async def _take_call(self) -> Call:
        call = await super()._take_call()
        call.on_upgrade = self._hold_socket
        return call

    async def _hold_socket(self, reply: SwitchedReply) -> Ending:
        service, intake, call = self._service, self._intake, self._driver.attempts[-1].call
        head = intake.reply_headers(call, headers.to_client(reply.headers))
        head.append((headers.STREAM_ID, self._recorder.id.encode()))
        head += _own_subprotocol(intake.request.headers, call.headers, head)
        client = self._downstream.upgrade(head, call.upstream.settings.client_timeout)
        self._client.status = SWITCHING
        is_audited, intake.endpoint = intake.endpoint is not None, None
        if is_audited:
            about = intake.config, intake.request, call, reply.headers, intake.mode == "observe"
            terms = SocketTerms(service, *about)
            run = ResponsesSocket(terms, client, reply).run
        else:
            self._tunnel = Tunnel(client, reply)
            run = self._tunnel.run
        gauge = service.metrics.open_sockets(call.upstream.name, is_audited)
        gauge.inc(1)
        try:
            ending = await run()
        finally:
            gauge.inc(-1)
        return Ending.CLIENT_TIMEOUT if client.has_stalled else ending

    def _is_stream(self, error_type: str | None) -> bool:
        return self._tunnel is not None or error_type == Ending.UNAUDITED_STREAM


def _own_subprotocol(asked: Headers, sent: Headers, head: Headers) -> Headers:
    """A browser needs one of its offers named, and the upstream never saw that of our token."""
    offers = (offer.strip() for offer in headers.find(asked, SUBPROTOCOLS).split(b","))
    ours = [offer for offer in offers if offer not in headers.find(sent, SUBPROTOCOLS)]
    return [(SUBPROTOCOLS, ours[0])] if ours and not headers.find(head, SUBPROTOCOLS) else []


def _readable(sent: Headers) -> Headers:
    """Without the offer of any extension that would hide the messages from us."""
    offers = headers.find(sent, EXTENSIONS).split(b",")
    known = [offer.strip() for offer in offers if offer.partition(b";")[0].strip() == DEFLATE]
    return headers.without(sent, EXTENSIONS) + [(EXTENSIONS, b", ".join(known))] * bool(known)
