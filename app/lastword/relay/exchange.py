"""One client request, from its route to its record."""

import asyncio
import time
from collections.abc import Awaitable
from contextlib import suppress

from starlette.types import Receive, Scope, Send

from lastword.refusal import Refusal
from lastword.relay import keys
from lastword.relay.attempt import Attempt
from lastword.relay.call import NOT_GENERATION, Call
from lastword.relay.client import Client, ClientLeft
from lastword.relay.delivery.guard import Guard, Hold
from lastword.relay.delivery.held import Held
from lastword.relay.delivery.keep_alive import KeepAlive
from lastword.relay.delivery.observe import Observe
from lastword.relay.intake import Intake
from lastword.relay.interrupts import Interrupt
from lastword.relay.retry.plan import Plan
from lastword.relay.routes import route
from lastword.relay.service import Relay
from lastword.relay.upstream import Upstream
from lastword.shutdown import shutting_down
from lastword.telemetry.record import Record, new_id
from lastword_auditor import Outcome

MAX_RECORDED_PATH = 300
HOLD_KEEP_ALIVE_SECONDS = 20  # well inside the 60 s after which load balancers cut a silence
_STALLED = "the request's body stopped for longer than client_timeout"


class Exchange:
    def __init__(
        self, relay: Relay, scope: Scope, receive: Receive, send: Send, is_chat: bool = False
    ) -> None:
        """A request that came through /api/chat is always guarded, and kept alive."""
        self._is_chat = is_chat
        self._relay = relay
        self._request = scope
        self._started_at, self._started = time.time(), time.monotonic()
        self._intake = Intake(scope)
        self._client = Client(new_id(self._started_at), receive, send, self.abandon)
        self._interrupt = Interrupt()
        self._upstream: Upstream | None = None
        self._mode: str | None = None
        self._call: Call | None = None
        self._attempts: list[Attempt] = []
        self._delivery: Observe | None = None
        self._keep_alive: KeepAlive | None = None
        self._refusal: Refusal | None = None
        self._stopped = False
        self._backoff: Interrupt | None = None
        self._was_left = False

    async def run(self) -> None:
        relay, client = self._relay, self._client
        relay.shutdown.under_way.add(self)
        try:
            with self._interrupt:
                try:
                    await self._deliver(await self._take_call())
                except Refusal as refusal:
                    self._refusal = refusal
                    await self._refuse(refusal)
        except (TimeoutError, ClientLeft):
            self._was_left = True
            if self._stopped and client.status is None:
                await self._refuse(shutting_down())
            elif client.has_stalled and client.status is None:
                self._refusal = Refusal(408, "client_timeout", _STALLED)
                await self._refuse(self._refusal)
        finally:
            relay.shutdown.under_way.discard(self)
            client.close()
            if self._keep_alive:
                self._keep_alive.stop()
            if self._delivery:
                self._delivery.discard()
            relay.publish(self._record())

    def stop(self) -> None:
        self._stopped = True
        if self._backoff is not None:
            self._backoff.fire()
        elif self._attempts:
            self._attempts[-1].stop("shutdown")
        else:  # its request is still arriving
            self.abandon()

    def abandon(self) -> None:
        self._interrupt.fire()

    def _refuse(self, refusal: Refusal) -> Awaitable[None]:
        return self._client.refuse(refusal, self._intake.error_dialect(self._upstream))

    async def _take_call(self) -> Call:
        relay, intake = self._relay, self._intake
        intake.refuse_upgrade()
        self._upstream, path = route(relay.upstreams, intake.raw_path, intake.origin)
        mode = intake.mode(self._upstream)
        self._mode = mode = "guard" if self._is_chat and mode == "observe" else mode
        limit = relay.settings.max_request_bytes
        relay.shutdown.refuse_if_closing()
        self._call = await intake.to_call(self._client, self._upstream, path, limit, mode)
        return keys.with_key(self._call, self._request, relay.access)

    async def _deliver(self, asked: Call) -> None:
        relay = self._relay
        plan = Plan(asked, relay.upstreams, relay.metrics, self._redirect)
        self._keep_alive = self._start_keep_alive(asked)
        call = plan.first()
        while True:
            attempt = Attempt(call, relay.metrics)
            self._delivery = delivery = self._delivery_for(attempt, asked, plan.may_follow(call))
            self._attempts.append(attempt)
            self._tell_client_of(attempt, asked)
            await attempt.run(delivery)
            plan.note(attempt)
            step = None if delivery.committed or self._stopped else plan.after(attempt)
            if step is None or not await self._wait(step.wait):
                break
            delivery.discard()
            call = step.call
        if self._stopped or attempt.was_stopped:  # another instance may well succeed
            self._client.may_retry = attempt.failure != "max_hold_bytes"
        await delivery.finish()

    def _delivery_for(self, attempt: Attempt, asked: Call, may_retry: bool) -> Observe:
        settings = asked.upstream.settings
        held = Held(self._relay.room, settings.max_hold_bytes)
        if self._mode == "observe" or asked.dialect is None:
            return Observe(self._client, attempt, held, may_retry, settings.retry_empty)
        guard = Hold if self._mode == "hold" else Guard
        return guard(self._client, attempt, held, may_retry, settings.retry_empty, self._keep_alive)

    def _start_keep_alive(self, call: Call) -> KeepAlive | None:
        """Not for a reply that isn't streamed: it has no way to fail once its status is out."""
        interval = call.upstream.settings.keep_alive
        if self._mode == "hold" or self._is_chat:
            interval = interval or HOLD_KEEP_ALIVE_SECONDS
        if interval and call.dialect and call.ask.streamed and self._mode != "observe":
            return KeepAlive(self._client, call.dialect, call.query, interval)
        return None

    def _tell_client_of(self, attempt: Attempt, asked: Call) -> None:
        """Where we retry, its SDK must not: its tries would multiply ours."""
        count = len(self._attempts)
        retried = asked.upstream.settings.retries > 0 or count > 1
        self._client.may_retry = asked.dialect is None or not retried
        if count > 1 or attempt.call is not asked:
            self._client.notes = [
                (b"x-lastword-upstream", attempt.call.upstream.name.encode()),
                (b"x-lastword-attempts", b"%d" % count),
            ]

    def _redirect(self, call: Call, upstream: Upstream, model: str | None) -> Call:
        if upstream.key is not None:
            self._relay.access.check(self._request)
        return keys.lent(call, upstream, model)

    async def _wait(self, seconds: float) -> bool:
        """False if a shutdown came first."""
        self._backoff = Interrupt()
        with suppress(TimeoutError), self._backoff:
            await asyncio.sleep(seconds)
        self._backoff = None
        return not self._stopped

    def _result(self) -> tuple[Outcome | None, str | None]:
        """The outcome and the error type, as the client got them."""
        if not self._attempts and self._refusal:
            code = self._refusal.code
            return (Outcome.CANCELLED if code == "client_timeout" else Outcome.ERROR), code
        if self._delivery is None or (self._was_left and self._delivery.is_behind):
            return (Outcome.ERROR, "shutdown") if self._stopped else (Outcome.CANCELLED, None)
        attempt = self._attempts[-1]
        if attempt.was_stopped and self._delivery.has_failed:
            return Outcome.ERROR, attempt.failure
        report = attempt.record.report
        return report.outcome if report else None, attempt.record.error_type

    def _record(self) -> Record:
        intake = self._intake
        attempts = tuple(attempt.record for attempt in self._attempts)
        ask = self._call.ask if self._call else NOT_GENERATION
        outcome, error_type = self._result()
        return Record(
            id=self._client.stream_id,
            started_at=self._started_at,
            source="relay",
            upstream=self._upstream.name if self._upstream else None,
            caller=intake.caller,
            method=intake.method,
            path=intake.raw_path[:MAX_RECORDED_PATH].decode("latin-1"),
            mode=self._mode,
            dialect=intake.dialect.name if intake.dialect else None,
            model=ask.model or (attempts[-1].model if attempts else None),
            streamed=ask.streamed,
            status=self._client.status,
            outcome=outcome if intake.dialect else None,
            error_type=error_type,
            duration_seconds=time.monotonic() - self._started,
            attempts=attempts,
        )
