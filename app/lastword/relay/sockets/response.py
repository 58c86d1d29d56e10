"""One response on a socket. It is an exchange, whose request has been read already."""

from dataclasses import replace as with_fields

from msgspec.structs import replace
from websockets.frames import Opcode

from lastword.net.bodies.memory import Share
from lastword.net.bodies.reader import Body
from lastword.net.errors import HttpError, format_error
from lastword.relay.client import Client
from lastword.relay.exchange import Exchange
from lastword.relay.intake import Intake
from lastword.relay.sockets.lane_carrier import LaneCarrier
from lastword.runtime.auth.lending import lent
from lastword.upstream.call import Call
from lastword.upstream.upstream import Upstream
from lastword_auditor.wire import ON_SOCKET, WEBSOCKET, framing_in, own_event
from lastword_harness.support.long_work import run_work

SUCCESSOR = Body(b"", b"", b"")


class MessageIntake(Intake):
    def __init__(self, carrier: LaneCarrier, body: Body, must_flow: bool) -> None:
        """It `must_flow` if the response waits for the client to answer its calls."""
        terms = carrier.link.terms
        super().__init__(replace(terms.request, method=WEBSOCKET), terms.config)
        self._carrier = carrier
        self._body = body
        self._must_flow = must_flow

    async def to_call(self, upstream: Upstream, client: Client, share: Share) -> Call:
        terms, body, self._body = self._carrier.link.terms, self._body, SUCCESSOR
        self.info = info = ON_SOCKET.read_request(self.request.path, body.outline)
        client.watch()
        await self._carrier.slot.is_first.wait()  # for a refusal too, or it would end another
        if body is not SUCCESSOR:
            terms.service.shutdown.refuse_if_closing()
        call = replace(
            terms.call,
            method="POST",
            body=body.sent,
            plain_body=body.plain,
            outline=body.outline,
            endpoint=self.endpoint,
            info=self.info,
            stops_at_loop=not terms.is_observed,
            carrier=self._carrier,
            on_upgrade=None,
        )
        if call.on_server_key and body is not SUCCESSOR:
            checked = await run_work("relay", call.is_long, lent, call, terms.lender(), info.model)
            call.body = call.plain_body = checked.plain_body
        return call

    def _settle_endpoint(self, upstream: Upstream) -> None:
        lane = self._carrier.slot.lane
        self.endpoint = with_fields(ON_SOCKET, framing=framing_in(lane)) if lane else ON_SOCKET

    def _mode(self, upstream: Upstream) -> str:
        mode = super()._mode(upstream)
        return "guard" if self._must_flow and mode != "observe" else mode


class SocketResponse(Exchange):
    def __init__(
        self, carrier: LaneCarrier, share: Share, request: Body | HttpError, must_flow: bool = False
    ) -> None:
        """In place of a request there may be the reason to refuse it."""
        body = request if isinstance(request, Body) else SUCCESSOR
        super().__init__(
            carrier.link.terms.service, MessageIntake(carrier, body, must_flow), carrier
        )
        self._carrier = carrier
        self._share = share
        self._refusal = request if isinstance(request, HttpError) else None

    async def run(self) -> None:
        try:
            await super().run()
        finally:
            self._carrier.close()

    async def _take_call(self) -> Call:
        upstream = self._intake.route()
        if self._refusal is not None:
            raise self._refusal
        return await self._intake.to_call(upstream, self._client, self._share)

    async def _tell(self, error: HttpError) -> None:
        """In `observe`, a client that was not refused learns of a break by the socket's end."""
        link, client, was_sent = self._carrier.link, self._client, bool(self._driver.attempts)
        if was_sent and link.terms.is_observed:
            return
        client.status = client.status or error.status
        words = format_error(error, client.stream_id)
        body = ON_SOCKET.dialect.error_body(error.status, error.code, words)
        event = own_event(self._carrier.slot.lane, type="error", status=error.status, **body)
        link.client.send(Opcode.TEXT, event)
        if was_sent:
            self._carrier.failure = f"{error.code} (stream {client.stream_id})"
        await link.client.drain()
