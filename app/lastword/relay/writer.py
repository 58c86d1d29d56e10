"""Does what the delivery decides. Nothing else writes an upstream's reply to the client."""

import asyncio
from contextlib import suppress
from time import monotonic
from typing import NamedTuple

from lastword.net.bodies.memory import Share
from lastword.net.errors import HttpError
from lastword.net.headers import Headers
from lastword.relay.backlog import Backlog
from lastword.relay.client import Client
from lastword.relay.delivery.base import (
    ClientHas,
    Commit,
    Delivery,
    DeliveryTerms,
    Fail,
    Pad,
    Stop,
    is_padding,
)
from lastword.relay.delivery.guard import Guard, Hold
from lastword.relay.delivery.held import Held
from lastword.relay.delivery.observe import Observe
from lastword.relay.delivery.rescue import Rescuing
from lastword.relay.intake import Intake
from lastword.relay.padding import Padder
from lastword.runtime.service import Service
from lastword.upstream.call import Call, ReceiverStopped
from lastword.upstream.plan import is_refusal
from lastword_auditor.wire import (
    OWN_ENDINGS,
    AttemptResult,
    Audit,
    Ending,
    Gate,
    Judged,
    Trait,
    habits_of,
    is_accepted,
    referents_in,
)

APART_SECONDS = 0.25
FAILED_DEPENDENCY = 424


class _Ended(NamedTuple):
    """An attempt that could still be delivered."""

    number: int
    call: Call
    delivery: Delivery
    held: Held
    result: AttemptResult
    last_event: Judged | None


class Writer:
    """The `Receiver` of a relayed request."""

    _delivery: Delivery  # of the latest attempt
    _audit: Audit | None
    _gate: Gate | None = None
    _ended: _Ended
    _is_last_attempt: bool

    def __init__(
        self,
        client: Client,
        asked: Call,
        intake: Intake,
        service: Service,
        request_memory: Share,
    ) -> None:
        self.delivered = -1  # which attempt
        self._client = client
        self._downstream = client.downstream
        self._asked = self._call = asked
        self._request_memory = request_memory
        self._intake = intake
        self._mode = intake.mode
        self._service = service
        self._held = self._new_held()
        self._set_aside: _Ended | None = None  # its own upstream's failure, while fallbacks try
        self._backlog = Backlog(client.downstream)
        self._attempts = 0
        self._has_status_to_lose = False  # of a failure that the client could retry
        self._asked_at = monotonic()
        self._is_finishing = False
        self._padder: Padder | None = None
        # A reply that is not streamed gets none: it has no way to fail once its status is out.
        interval = intake.keep_alive(asked.upstream)
        if interval and asked.info.streamed and intake.mode != "observe":
            self._needed_padder().begin(interval)

    @property
    def is_behind(self) -> bool:
        """The client lacks something that came."""
        return not self._backlog.has_gone

    @property
    def committed(self) -> bool:
        return self._delivery.committed or self._delivery.leaves_to_client(self._ended.result)

    def on_attempt(
        self, call: Call, audit: Audit | None, may_retry: bool, gate: Gate | None
    ) -> None:
        has = ClientHas.NOTHING
        if self._attempts:
            has = self._delivery.client_has
            self._leave_attempt(for_fallback=call is not self._asked and not call.holds_state)
        self._attempts += 1
        if self._attempts > 1 or call is not self._asked:
            self._tell_client_of(call)
        if self._call is not self._asked and self._call is not call:
            self._call.drop_body()
        self._call, self._audit, self._is_last_attempt = call, audit, not may_retry
        self._gate = gate
        terms = DeliveryTerms(
            upstream=call.upstream.name,
            stream_id=self._client.stream_id,
            streamed=call.info.streamed,
            may_stream=call.endpoint is not None and call.endpoint.is_mapped,
            may_retry=may_retry or self._set_aside is not None,
            retries_empty=self._asked.upstream.settings.retry_empty,
            refuses_stream=call.refuses_stream,
            on_socket=call.carrier is not None,
            request_headers=self._asked.headers,
        )
        if audit is None or self._mode == "observe" or call.on_upgrade:
            self._delivery = Observe(audit, terms, self._held, has)
        elif gate is not None:
            self._delivery = Rescuing(gate, terms, self._held, has)
        else:
            guard = Hold if self._mode == "hold" else Guard
            self._delivery = guard(audit, terms, self._held, has)

    def on_head(self, status: int, headers: Headers) -> None:
        if self._is_last_attempt:
            self._drop_request()
        headers = self._intake.reply_headers(self._call, headers)
        if decision := self._delivery.on_head(status, headers):
            self._obey(decision)
        elif is_accepted(status):
            self._needed_padder().on_head_held(self._asked.info.streamed, self._has_status_to_lose)

    def on_chunk(self, chunk: bytes, events: list[Judged]) -> bool:
        if self._call is not self._asked:
            self._note_referents(events)
        decision = self._delivery.on_chunk(chunk, events)
        if not isinstance(decision, bytes):
            self._obey(decision)
            return False
        if not decision:
            padder, audit = self._padder, self._audit
            if padder and padder.is_held and audit and padder.is_to_echo(is_padding(audit, events)):
                self._write_padding()
                return False
            return True
        if self._padder is not None:
            self._padder.written_at = monotonic()
        return self._downstream.write(decision)

    async def drain(self) -> None:
        if self._backlog.is_going:
            await self._backlog.write(self._downstream.drain)
        await self._downstream.drain()

    async def on_end(self, result: AttemptResult, last_event: Judged | None) -> bool:
        if self._padder is not None:
            self._padder.is_held = False
        if self._call is not self._asked:
            self._note_referents([last_event] if last_event else [])
            await self._service.holders.catch_up()
        attempt = self._attempts - 1, self._call, self._delivery, self._held
        self._ended = _Ended(*attempt, result, last_event)
        return result.is_empty and self._asked.upstream.settings.retry_empty

    async def on_retry(self) -> None:
        """What is held stays: after a shutdown in the wait, it is what the client gets."""
        if self._call.carrier:
            self._call.carrier.on_retry()

    def on_open(self) -> None:
        if self._delivery.committed:
            self._drop_request()

    async def on_release(self) -> None:
        self._backlog.write_at_once()
        with suppress(ReceiverStopped):  # at a cap, which the next chunk will meet too
            self.on_chunk(b"", [])
        self._backlog.write_at_once()
        await self._drain_in_time()

    async def on_rescue(self, audit: Audit) -> None:
        await self._backlog.write(self._drain_in_time)
        await self._drain_in_time()
        self._needed_padder().bridge()

    def on_join(self, gate: Gate) -> None:
        assert isinstance(self._delivery, Rescuing), "only it has a gate"
        self._delivery.go_on(gate)
        self._gate, self._audit = gate, gate.audit
        self._needed_padder().on_head_held(is_stream=True, is_reluctant=False)

    async def finish(self, is_shutting_down: bool) -> None:
        """Deliver an attempt. Raises `HttpError` if the client is to get that instead."""
        self._is_finishing = True
        self._take_back_own_failure()
        result = self._ended.result
        if result.ending is Ending.CLIENT_TIMEOUT and result.status is not None:
            return  # it has stopped reading, and has been waited for once already
        decision = self._delivery.on_end(result, self._ended.last_event)
        if isinstance(decision, Fail):
            self._client.notes += decision.headers
            if not is_shutting_down:  # or another instance may well succeed
                self._forbid_retry_if_new(result, decision.error)
            raise decision.error
        if decision.commit:
            self._obey(decision.commit)
        if self._backlog.is_going:
            await self._backlog.write(self._drain_in_time)
        if decision.data:
            self._downstream.write(decision.data)
        if decision.apart:
            await self._drain_in_time()
            await asyncio.sleep(APART_SECONDS)
            self._downstream.write(decision.apart)
        if not decision.breaks_off:
            self._downstream.end()
        await self._drain_in_time()

    def close(self) -> None:
        self._held.release()
        if self._set_aside is not None:
            self._set_aside.held.release()
        if self._padder is not None:
            self._padder.close()

    def _forbid_retry_if_new(self, result: AttemptResult, error: HttpError) -> None:
        """Only where our error status stands for a reply that the client would not have retried."""
        traits, ending = habits_of(self._asked.headers).traits, result.ending
        if ending in OWN_ENDINGS:
            is_new = ending is Ending.MAX_HOLD_BYTES
        else:
            is_half_a_body = ending is not Ending.END_OF_BODY and not self._asked.info.streamed
            is_new = result.accepted and (not is_half_a_body or Trait.ENDS_AT_HALF_A_BODY in traits)
        if is_new:
            self._client.notes.append((b"x-should-retry", b"false"))
            if Trait.IGNORES_SHOULD_RETRY in traits and error.status >= 500:
                error.status = FAILED_DEPENDENCY

    def _new_held(self) -> Held:
        return Held(self._service.hold_budget, self._asked.upstream.settings.max_hold_bytes)

    def _leave_attempt(self, for_fallback: bool) -> None:
        result = self._ended.result
        self._has_status_to_lose |= not result.accepted
        is_own = for_fallback and self._call is self._asked
        is_kept = is_own and result.retryable
        if not is_kept or (result.accepted and self._mode != "observe"):  # our error replaces that
            self._held.release()
        if is_kept:
            self._set_aside, self._held = self._ended, self._new_held()

    def _take_back_own_failure(self) -> None:
        """The client would have retried that. A fallback's failure stands only if it is alike."""
        own, last = self._set_aside, self._ended.result
        if own is None or self._delivery.committed or not last.has_failed:
            return
        if is_refusal(last) or last.accepted != own.result.accepted:
            self._held.release()
            own.delivery.client_has = self._delivery.client_has
            self._ended, self._delivery, self._held = own, own.delivery, own.held
            self.delivered = own.number
            self._tell_client_of(own.call)

    def _note_referents(self, events: list[Judged]) -> None:
        """The next turn may name them, and must then go where this one went."""
        call, asked = self._call, self._asked
        is_same_key = asked.on_server_key or not call.upstream.holds_key
        if call.as_fallback and not (call.upstream is asked.upstream and is_same_key):
            referents = (name for _, _, data in events for name in referents_in(data))
            stream = self._client.stream_id
            self._service.holders.note(asked.upstream.name, referents, call.as_fallback, stream)

    def _obey(self, decision: Commit | Stop) -> None:
        if isinstance(decision, Stop):
            if decision.data:
                self._downstream.write(decision.data)
            raise ReceiverStopped(decision.ending)
        if decision.head:
            self._client.start(*decision.head)
        self._backlog.begin(decision.body, self._held)
        may_go_on = self._gate is not None and not self._gate.is_open
        if self._padder is not None:
            self._padder.on_commit(may_go_on)
        if not (self._is_last_attempt or may_go_on):  # in the first case it has gone already
            self._drop_request()

    async def _drain_in_time(self) -> None:
        """Where no attempt's deadline watches the client."""
        await self._client.drain(self._asked.upstream.client_timeouts)

    def _drop_request(self) -> None:
        self._asked.drop_body()
        self._call.drop_body()
        self._request_memory.release()

    def _needed_padder(self) -> Padder:
        if self._padder is None:
            timeout, mode = self._asked.declared_timeout, self._mode
            if self._asked.carrier and mode != "observe":
                # Padding only follows the upstream, and closely, so a client's own timeout holds.
                timeout, mode = 0, "guard"
            self._padder = Padder(self._pad, self._asked_at, timeout, mode)
        return self._padder

    async def _pad(self) -> None:
        self._write_padding()
        await self._downstream.drain()

    def _write_padding(self) -> None:
        if self._is_finishing or self._backlog.is_going:
            return
        match self._delivery.on_silence():
            case Pad(head, data):
                if head:
                    self._client.start(*head)
                self._downstream.write(data)
                self._needed_padder().written_at = monotonic()
            case Commit() as commit:
                self._obey(commit)
                self._backlog.write_at_once()  # only a stream's opening events

    def _tell_client_of(self, call: Call) -> None:
        self._client.notes = [
            (b"x-lastword-upstream", call.upstream.name.encode()),
            (b"x-lastword-attempts", b"%d" % self._attempts),
        ]
