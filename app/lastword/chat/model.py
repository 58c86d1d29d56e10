"""A hosted agent's model: the relay's own attempt, in process.

So a round is audited once, is counted and logged like a relayed request, and shares its upstream's
fallbacks and retry budget. The plan says whether a failed try may be followed; the harness asks.
"""

import asyncio
import time
from dataclasses import replace

import httpx

from lastword.relay.attempt import Attempt, Stopped
from lastword.relay.call import Call
from lastword.relay.retry.plan import Plan, Step
from lastword.relay.service import Relay
from lastword.relay.upstream import Upstream
from lastword.settings.fields import Target
from lastword.telemetry.record import AttemptRecord, Record, new_id
from lastword_auditor import Outcome
from lastword_auditor.audit import Judged
from lastword_auditor.dialects import DEFAULT_DIALECT
from lastword_auditor.dialects.base import Ask
from lastword_harness import HarnessError
from lastword_harness.models.base import Failure, Model, ModelRequest, OnDelta, Reply
from lastword_harness.models.base_url import path_below
from lastword_harness.models.codecs import CODECS
from lastword_harness.models.http import SHORTEST_KEY
from lastword_harness.models.reading import Reading


class UpstreamModel(Model):
    """For one turn. Close it, so that a round that was left between two tries is recorded."""

    def __init__(self, relay: Relay, target: Target, agent: str, retries: int) -> None:
        self._relay = relay
        self._target = target
        self._agent = agent
        self._retries = retries
        self._open: set[_Round] = set()  # a workflow can have several
        self._loop = asyncio.get_running_loop()

    async def reply(self, request: ModelRequest, on_delta: OnDelta) -> Reply:
        if asyncio.get_running_loop() is not self._loop:
            raise HarnessError("a hosted agent runs on the server's loop: use `await agent.ask(…)`")
        this = request.after.state if request.after else None
        this = this or _Round(self._relay, self._target, request, self._retries)
        self._open.add(this)
        reply = await this.try_once(on_delta)
        if this.next is None:
            self._record(this, reply.outcome)
        return reply

    async def aclose(self) -> None:
        for left in list(self._open) if asyncio.get_running_loop() is self._loop else ():
            self._record(left, Outcome.CANCELLED)

    def _record(self, finished: "_Round", outcome: Outcome) -> None:
        if finished in self._open:
            self._open.remove(finished)
            self._relay.publish(finished.record(self._agent, outcome))


class _Round:
    def __init__(self, relay: Relay, target: Target, request: ModelRequest, retries: int) -> None:
        upstream = relay.upstreams[target.upstream]
        self._started_at, self._started = time.time(), time.monotonic()
        self._id = new_id(self._started_at)
        self._metrics = relay.metrics
        self._request = request
        self._dialect = upstream.dialect or DEFAULT_DIALECT
        self._codec = CODECS[self._dialect.name]
        self._prefixes: dict[str, str] = {}  # by source
        self._attempts: list[AttemptRecord] = []
        self._asked = self._call(upstream, target.model)
        self._plan = Plan(
            self._asked, relay.upstreams, relay.metrics, lambda _, *to: self._call(*to), retries
        )
        self.next: Step | None = Step(self._plan.first())

    async def try_once(self, on_delta: OnDelta) -> Reply:
        assert self.next is not None
        call = self.next.call
        if self.next.wait:
            await asyncio.sleep(self.next.wait)
        source = str(Target(call.upstream.name, call.ask.model))
        listener = _Listener(Reading(self._codec, source, self._prefixes[source]), on_delta)
        attempt = Attempt(call, self._metrics)
        try:
            await attempt.run(listener)
        finally:
            self._attempts.append(attempt.record)
        self._plan.note(attempt)

        report, tap = attempt.record.report, attempt.tap
        if report is None or tap is None:
            self.next = None
            return Reply(outcome=Outcome.INVALID, failure=Failure("the reply was only a receipt"))
        await listener.on_chunk(b"", [tap.last_event] if tap.last_event else [])
        reply = listener.reading.reply(report, False, None, attempt.failure or "")
        failure = reply.failure
        self.next = self._plan.after(attempt) if failure and not failure.too_long else None
        if failure is None:
            return reply
        message = failure.message
        if attempt.status in (401, 403):  # the provider's words quote a part of our key
            message = f"{report.outcome}: {report.error_type}: check the server's key"
        if (key := call.upstream.key) and len(key) >= SHORTEST_KEY:
            message = message.replace(key, "[key]")
        message = f"{message} (upstream {call.upstream.name}, stream {self._id})"
        failure = replace(failure, message=message, is_arranged=bool(self.next), state=self)
        return replace(reply, failure=failure)

    def record(self, agent: str, outcome: Outcome) -> Record:
        asked, attempts = self._asked, tuple(self._attempts)
        last = attempts[-1] if attempts else None
        return Record(
            id=self._id,
            started_at=self._started_at,
            source="agent",
            upstream=asked.upstream.name,
            caller=agent,
            method=asked.method,
            path=f"/{asked.upstream.name}{asked.path.decode()}",
            mode=None,
            dialect=self._dialect.name,
            model=asked.ask.model,
            streamed=True,
            status=last.status if last else None,
            outcome=outcome,
            error_type=last.error_type if last else None,
            duration_seconds=time.monotonic() - self._started,
            attempts=attempts,
        )

    def _call(self, upstream: Upstream, model: str | None) -> Call:
        """Written anew for each upstream and model, since what goes back verbatim differs."""
        source, dialect = str(Target(upstream.name, model)), self._dialect
        wire = self._codec.encode(self._request, model or "", source)
        self._prefixes[source] = wire.prefix
        body = wire.content()
        headers = [(name.lower().encode(), value.encode()) for name, value in wire.headers.items()]
        headers += [(b"content-type", b"application/json"), (b"content-length", b"%d" % len(body))]
        headers.append((b"user-agent", b"lastword"))
        if upstream.key is not None:
            headers.append((dialect.key_header, dialect.key_prefix + upstream.key.encode()))
        return Call(
            upstream=upstream,
            method="POST",
            path=path_below(upstream.base_path.decode(), self._codec, wire).encode(),
            query=wire.query.encode(),
            headers=headers,
            body=httpx.ByteStream(body),
            dialect=dialect,
            ask=Ask(model, streamed=True),
            plain_body=body,
            source="agent",
            on_server_key=True,
        )


class _Listener:
    def __init__(self, reading: Reading, on_delta: OnDelta) -> None:
        self.reading = reading
        self._on_delta = on_delta

    async def on_head(self) -> None:
        pass

    async def on_chunk(self, chunk: bytes, events: list[Judged]) -> None:
        for kind, text in self.reading.take(events):
            await self._on_delta(kind, text)
        if chunk and self.reading.is_too_large:
            raise Stopped("reply_too_large")
