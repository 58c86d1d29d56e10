"""A socket on which Responses is spoken: each `response.create` begins a response."""

import asyncio
from contextvars import Context

from websockets.exceptions import ProtocolError
from websockets.frames import CloseCode, Opcode

from lastword.net.bodies.long_json import is_long
from lastword.net.bodies.memory import Share
from lastword.net.bodies.reader import Body
from lastword.net.downstream import ClientLeft
from lastword.net.duplex import ClientDuplex
from lastword.net.errors import HttpError, LimitError
from lastword.net.transport.base import SwitchedReply
from lastword.relay.sockets.client_messages import ClientClosed, ClientMessages
from lastword.relay.sockets.closes import own_close
from lastword.relay.sockets.lane_carrier import LaneCarrier
from lastword.relay.sockets.lanes import MAX_RESPONSES
from lastword.relay.sockets.link import Link
from lastword.relay.sockets.response import SUCCESSOR, SocketResponse
from lastword.relay.sockets.terms import SocketTerms
from lastword.runtime.auth.lending import lent_command
from lastword_auditor.wire import ON_SOCKET, Ending, create_in, read_event
from lastword_harness.support.long_work import run_work

_CLOSE_CODES = {413: CloseCode.MESSAGE_TOO_BIG, 503: CloseCode.TRY_AGAIN_LATER}


class ResponsesSocket:
    def __init__(self, terms: SocketTerms, client: ClientDuplex, reply: SwitchedReply) -> None:
        self._terms = terms
        self._client = client
        self._link = Link(terms, client, reply, self._begin_successor)
        self._responses: dict[asyncio.Task[None], SocketResponse] = {}

    async def run(self) -> Ending:
        link, when_closing = self._link, self._terms.service.shutdown.when_closing
        listening = asyncio.create_task(self._listen())
        listening.add_done_callback(lambda _: link.is_over.set())
        when_closing.add(link.settle)
        try:
            link.settle()
            await link.is_over.wait()
            if not listening.cancel():
                listening.result()
            self._leave()
            link.close()
            await link.client.drain()
            await self._client.aclose()
        finally:
            when_closing.discard(link.settle)
            listening.cancel()
            self._leave()
            link.close()
            link.client.close()
        return link.ending or Ending.CLIENT_LEFT

    async def _listen(self) -> None:
        link = self._link
        messages = ClientMessages(self._client, self._terms, link.pass_up)
        try:
            while True:
                await self._take_next(messages)
        except ClientLeft:
            link.end_with(None, Ending.CLIENT_LEFT)
        except ClientClosed as closed:
            self._leave()
            await link.pass_close(closed.payload)
        except ProtocolError as error:
            link.end_with(own_close(CloseCode.PROTOCOL_ERROR, str(error)), Ending.CLIENT_LEFT)
        except HttpError as error:  # the rest of the message is unread, so no other can follow
            code = _CLOSE_CODES.get(error.status, CloseCode.POLICY_VIOLATION)
            close = own_close(code, error.message)
            await self._refuse(None, error)
            link.end_with(close, Ending.CLIENT_LEFT)

    async def _take_next(self, messages: ClientMessages) -> None:
        link, share = self._link, self._new_share()
        try:
            opcode, body = await messages.read(share)
            if (create := create_in(body.outline)) is None:
                await self._pass_command(opcode, body)
                return
            if link.lanes.is_full:
                words = f"the socket has {MAX_RESPONSES} responses that are running or waiting"
                too_many = LimitError(429, "too_many_responses", words, "socket_responses")
                await self._refuse(create.lane, too_many)
                return
            carrier = LaneCarrier(link, create.lane, opcode, is_bound=create.has_parent)
            self._begin(SocketResponse(carrier, share, body, create.must_flow))
            share = self._new_share()  # the other is the response's now
        finally:
            share.release()
        del body  # it may be huge
        if carrier.slot.is_first.is_set():
            await carrier.has_gone.wait()  # or the next message could overtake it

    async def _pass_command(self, opcode: Opcode, body: Body) -> None:
        link, message = self._link, body.sent
        if self._terms.call.on_server_key:
            try:
                about = message, self._terms.lender(), ON_SOCKET.dialect
                message = await run_work("relay", is_long(message), lent_command, *about)
            except HttpError as error:
                await self._refuse(read_event(body.outline)[0].lane, error)
                return
        link.forbids_retries = True  # any later response may build on it
        link.lanes.commands += 1
        await link.pass_up(opcode, message)

    async def _refuse(self, lane: str | None, error: HttpError) -> None:
        carrier = LaneCarrier(self._link, lane, Opcode.TEXT, is_bound=True)
        await SocketResponse(carrier, self._new_share(), error).run()

    def _begin_successor(self, lane: str | None) -> None:
        carrier = LaneCarrier(self._link, lane, Opcode.TEXT, is_bound=True)
        self._begin(SocketResponse(carrier, self._new_share(), SUCCESSOR))

    def _begin(self, response: SocketResponse) -> None:
        task = asyncio.create_task(response.run(), context=Context())
        self._responses[task] = response
        task.add_done_callback(self._responses.pop)

    def _leave(self) -> None:
        self._link.has_left, self._link.lanes.on_successor = True, None
        for response in self._responses.values():
            response.abandon()

    def _new_share(self) -> Share:
        return Share(self._terms.service.request_memory, self._terms.config.settings.queue_timeout)
