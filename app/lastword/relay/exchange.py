"""One client request, from its route to its record."""

import asyncio
import secrets
import time
from collections.abc import Callable, Sequence

from starlette.types import Receive, Scope, Send

from lastword.relay.attempt import Attempt
from lastword.relay.call import NOT_GENERATION, Call
from lastword.relay.client import Client, ClientLeft
from lastword.relay.intake import Intake
from lastword.relay.observe import Observe
from lastword.relay.refusal import Refusal
from lastword.relay.routes import route
from lastword.relay.upstream import Upstream
from lastword.settings import Settings
from lastword.telemetry.metrics import Metrics
from lastword.telemetry.record import Record
from lastword_auditor import Outcome

MAX_RECORDED_PATH = 300


class Relay:
    """The ASGI application for relayed paths."""

    def __init__(
        self, settings: Settings, metrics: Metrics, sinks: Sequence[Callable[[Record], None]]
    ) -> None:
        self.settings = settings
        self.metrics = metrics
        self.sinks = sinks
        self.upstreams = {
            name: Upstream(name, settings.upstream(name)) for name in settings.upstreams
        }

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await Exchange(self, scope, receive, send).run()

    async def aclose(self) -> None:
        for upstream in self.upstreams.values():
            await upstream.transport.aclose()


class Exchange:
    def __init__(self, relay: Relay, scope: Scope, receive: Receive, send: Send) -> None:
        self._relay = relay
        self._started_at, self._started = time.time(), time.monotonic()
        self._intake = Intake(scope)
        self._client = Client(secrets.token_hex(12), receive, send, self._interrupt)
        self._scope = asyncio.timeout(None)
        self._upstream: Upstream | None = None
        self._mode: str | None = None
        self._call: Call | None = None
        self._attempts: list[Attempt] = []
        self._refusal: Refusal | None = None

    async def run(self) -> None:
        try:
            async with self._scope:
                try:
                    await self._serve()
                except Refusal as refusal:
                    self._refusal = refusal
                    await self._client.refuse(refusal, self._intake.error_dialect(self._upstream))
        except (TimeoutError, ClientLeft):
            pass
        finally:
            self._client.stop_watching()
            record = self._record()
            for sink in self._relay.sinks:
                sink(record)

    def _interrupt(self) -> None:
        self._scope.reschedule(0)

    async def _serve(self) -> None:
        relay, intake, client = self._relay, self._intake, self._client
        intake.refuse_upgrade()
        self._upstream, path = route(relay.upstreams, intake.raw_path, intake.origin)
        self._mode = intake.mode(self._upstream)
        limit = relay.settings.max_request_bytes
        self._call = await intake.to_call(client, self._upstream, path, limit)

        attempt, delivery = Attempt(self._call, relay.metrics), Observe(client)
        self._attempts.append(attempt)
        await attempt.run(delivery)
        await delivery.finish(attempt)

    def _record(self) -> Record:
        intake = self._intake
        attempts = tuple(attempt.record for attempt in self._attempts)
        ask = self._call.ask if self._call else NOT_GENERATION
        if attempts:
            last = attempts[-1]
            outcome, error_type = last.report.outcome if last.report else None, last.error_type
        elif self._refusal:
            error_type = self._refusal.code
            outcome = Outcome.CANCELLED if error_type == "client_timeout" else Outcome.ERROR
        else:
            outcome, error_type = Outcome.CANCELLED, None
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
