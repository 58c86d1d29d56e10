"""Does what the delivery decides. Nothing else writes an upstream's reply to the client."""

import asyncio
from collections import deque
from time import monotonic

from lastword.net.bodies.memory import Share
from lastword.net.budget import MemoryBudget
from lastword.net.headers import Headers
from lastword.net.timers import keep_alive
from lastword.relay.client import Client
from lastword.relay.delivery.base import ClientHas, Commit, Delivery, DeliveryTerms, Fail, Stop
from lastword.relay.delivery.guard import Guard, Hold
from lastword.relay.delivery.held import Held
from lastword.relay.delivery.observe import Observe
from lastword.relay.intake import Intake
from lastword.upstream.call import Call, ReceiverStopped
from lastword_auditor.wire import OWN_ENDINGS, AttemptResult, Audit, Ending, Judged

APART_SECONDS = 0.25


class Writer:
    """The `Receiver` of a relayed request."""

    _delivery: Delivery  # of the latest attempt
    _is_last_attempt: bool

    def __init__(
        self,
        client: Client,
        asked: Call,
        intake: Intake,
        budget: MemoryBudget,
        request_memory: Share,
    ) -> None:
        self.is_behind = True  # the client lacks something that came
        self._client = client
        self._downstream = client.downstream
        self._asked = self._call = asked
        self._request_memory = request_memory
        self._intake = intake
        self._mode = intake.mode
        self._held = Held(budget, asked.upstream.settings.max_hold_bytes)
        self._backlog: deque[bytes] | None = None  # what was held, while it goes out
        self._attempts = 0
        self._last_event: Judged | None = None
        self._written_at = monotonic()
        self._is_finishing = False
        self._padder: asyncio.Task[None] | None = None
        # A reply that is not streamed gets none: it has no way to fail once its status is out.
        interval = intake.keep_alive(asked.upstream)
        if interval and asked.info.streamed and intake.mode != "observe":
            padding = keep_alive(interval, lambda: self._written_at, self._pad)
            self._padder = asyncio.create_task(padding)

    @property
    def committed(self) -> bool:
        return self._delivery.committed

    def on_attempt(self, call: Call, audit: Audit | None, may_retry: bool) -> None:
        has = ClientHas.NOTHING
        if self._attempts:
            has = self._delivery.client_has
            self._held.release()
        self._tell_client_of(call)
        if self._call is not self._asked and self._call is not call:
            self._call.drop_body()
        self._call, self._is_last_attempt = call, not may_retry
        terms = DeliveryTerms(
            upstream=call.upstream.name,
            stream_id=self._client.stream_id,
            streamed=call.info.streamed,
            may_stream=call.endpoint is not None and call.endpoint.is_mapped,
            may_retry=may_retry,
            retries_empty=self._asked.upstream.settings.retry_empty,
            refuses_stream=call.refuses_stream,
            request_headers=self._asked.headers,
        )
        if audit is None or self._mode == "observe":
            self._delivery = Observe(audit, terms, self._held, has)
        else:
            guard = Hold if self._mode == "hold" else Guard
            self._delivery = guard(audit, terms, self._held, has)

    def on_head(self, status: int, headers: Headers) -> None:
        if self._is_last_attempt:
            self._drop_request()
        headers = self._intake.reply_headers(self._call, headers)
        if decision := self._delivery.on_head(status, headers):
            self._obey(decision)

    def on_chunk(self, chunk: bytes, events: list[Judged]) -> bool:
        decision = self._delivery.on_chunk(chunk, events)
        if not isinstance(decision, bytes):
            self._obey(decision)
            return False
        if not decision:
            return True
        if self._padder is not None:
            self._written_at = monotonic()
        return self._downstream.write(decision)

    async def drain(self) -> None:
        while self._write_from_backlog():
            await self._downstream.drain()
            await self._take_turns()
        await self._downstream.drain()

    async def on_end(self, result: AttemptResult, last_event: Judged | None) -> bool:
        self._last_event = last_event
        return result.is_empty and self._asked.upstream.settings.retry_empty

    async def on_retry(self) -> None:
        """What is held stays: after a shutdown in the wait, it is what the client gets."""

    async def finish(self, result: AttemptResult, is_shutting_down: bool) -> None:
        """Deliver the last attempt. Raises `HttpError` if the client is to get that instead."""
        client, timeouts = self._client, self._asked.upstream.client_timeouts
        self._is_finishing = True
        if result.ending is Ending.CLIENT_TIMEOUT and result.status is not None:
            return  # it has stopped reading, and has been waited for once already
        if is_shutting_down or result.ending in OWN_ENDINGS:  # another instance may well succeed
            client.may_retry = result.ending is not Ending.MAX_HOLD_BYTES
        elif result.accepted and (result.ending is Ending.END_OF_BODY or self._asked.info.streamed):
            client.may_retry = False  # its SDK would not have retried this reply
        decision = self._delivery.on_end(result, self._last_event)
        if isinstance(decision, Fail):
            client.notes += decision.headers
            raise decision.error
        if decision.commit:
            self._obey(decision.commit)
        while self._write_from_backlog():
            await client.drain(timeouts)
            await self._take_turns()
        if decision.data:
            self._downstream.write(decision.data)
        if decision.apart:
            await client.drain(timeouts)
            await asyncio.sleep(APART_SECONDS)
            self._downstream.write(decision.apart)
        if not decision.breaks_off:
            self._downstream.end()
        await client.drain(timeouts)

    def close(self) -> None:
        self._held.release()
        if self._padder is not None:
            self._padder.cancel()
            self._padder = None  # it refers back to us

    def _obey(self, decision: Commit | Stop) -> None:
        if isinstance(decision, Stop):
            if decision.data:
                self._downstream.write(decision.data)
            raise ReceiverStopped(decision.ending)
        if decision.head:
            self._client.start(*decision.head)
        self._backlog, self._written_at = decision.body, monotonic()
        if not decision.body:
            self._end_backlog()
        if not self._is_last_attempt:  # or it has gone already
            self._drop_request()

    def _drop_request(self) -> None:
        self._asked.drop_body()
        self._call.drop_body()
        self._request_memory.release()

    def _write_from_backlog(self) -> bool:
        """False once there is none."""
        if self._backlog:
            self._written_at = monotonic()
            self._downstream.write(self._backlog.popleft())
            return True
        if self._backlog is not None:
            self._end_backlog()
        return False

    def _end_backlog(self) -> None:
        self._backlog, self.is_behind = None, False
        self._held.release()

    async def _take_turns(self) -> None:
        if self._backlog:  # a write to a client that has left never waits, so we would not hear
            await asyncio.sleep(0)

    async def _pad(self) -> None:
        if self._is_finishing or self._backlog is not None:  # pieces end anywhere in an event
            return
        if (padding := self._delivery.on_silence()) is not None:
            if padding.head:
                self._client.start(*padding.head)
            self._downstream.write(padding.data)
            await self._downstream.drain()

    def _tell_client_of(self, call: Call) -> None:
        """Where we retry, its SDK must not: its tries would multiply ours."""
        asked, client = self._asked, self._client
        self._attempts += 1
        retried = asked.upstream.settings.retries > 0 or self._attempts > 1
        client.may_retry = not (asked.is_audited and retried)
        if self._attempts > 1 or call is not asked:
            client.notes = [
                (b"x-lastword-upstream", call.upstream.name.encode()),
                (b"x-lastword-attempts", b"%d" % self._attempts),
            ]
