"""A hosted agent's model: the same driver and record as a relayed request, in process.

So a round is audited once, is counted and logged like any other, and shares its upstream's
fallbacks and retry budget. The model makes its own tries, and the harness adds none.
"""

import asyncio
from dataclasses import replace

from lastword.chat.calls import Written, write_call
from lastword.chat.draft import LiveDraft
from lastword.net.headers import Headers
from lastword.records.origin import Origin
from lastword.runtime.config import Config
from lastword.runtime.service import Service
from lastword.settings.fields import Target
from lastword.upstream.call import Call, ReceiverStopped
from lastword.upstream.driver import Driver
from lastword.upstream.plan import Plan
from lastword.upstream.recorder import Recorder
from lastword.upstream.rescuer import Rescuer
from lastword.upstream.upstream import Upstream
from lastword_auditor.wire import (
    DEFAULT_DIALECT,
    AttemptResult,
    Audit,
    Dialect,
    Ending,
    Gate,
    Judged,
    Outcome,
    ResultKind,
    Tokens,
    assumed_dialect,
)
from lastword_harness import HarnessError
from lastword_harness.models import windows
from lastword_harness.models.answers import judged
from lastword_harness.models.base import Model, ModelRequest, OnDelta, Reply
from lastword_harness.models.codecs import CODECS, dialect_for_agents
from lastword_harness.models.codecs.attachments import FileRefused
from lastword_harness.models.reading import Reading, without_keys
from lastword_harness.support.long_work import run_work


class UpstreamModel(Model):
    def __init__(
        self,
        service: Service,
        config: Config,
        target: Target,
        agent: str,
        retries: int,
        origin: Origin,
    ) -> None:
        self.name = str(target)
        self._service = service
        self._upstreams = config.upstreams
        self._target = target
        self._agent = agent
        self._retries = retries
        self._origin = origin
        self._loop = asyncio.get_running_loop()

    async def context_tokens(self, request: ModelRequest) -> int:
        """The least of all that may answer, so that a long session too survives an outage."""
        sizes = []
        for target in (self._target, *self._upstreams[self._target.upstream].settings.fallbacks):
            upstream, model = self._upstreams[target.upstream], target.model or self._target.model
            settings, profile = upstream.settings, upstream.profile(model or "", "")
            listed_as = settings.price_list or upstream.name
            size = windows.context_tokens(
                request, profile, model or "", settings.base_url, listed_as
            )
            sizes.append(await size)
        return min(sizes)

    async def reply(self, request: ModelRequest, on_delta: OnDelta) -> Reply:
        if asyncio.get_running_loop() is not self._loop:
            raise HarnessError("a hosted agent runs on the server's loop: use `await agent.ask(…)`")
        upstream = self._upstreams[self._target.upstream]
        this = _Round(request, upstream, self._target.model or "", on_delta)
        reply = await self._ask(this, upstream)
        if not this.has_learnt:  # which an upstream does only once
            return reply
        await on_delta("retry", "")
        return await self.reply(request, on_delta)

    async def _ask(self, this: "_Round", upstream: Upstream) -> Reply:
        metrics = self._service.metrics
        try:
            call = await this.first_call()
        except FileRefused as refusal:
            return refusal.reply
        origin = self._service.begin_span(self._origin, "CLIENT")
        driver = Driver(metrics, self._service.capture_budget, origin.span)
        plan = Plan(call, self._upstreams, metrics, this.call_for_fallback, self._retries)
        path = b"/%b%b" % (upstream.name.encode(), call.path)
        recorder = Recorder("agent", self._agent, origin, call.method, path)
        outcome, under_way = Outcome.CANCELLED, self._service.shutdown.under_way
        under_way.add(driver)
        is_rescued = upstream.settings.mode == "rescue"
        rescuer = Rescuer(this, call, self._service.rescue_budget) if is_rescued else None
        try:
            result = await driver.run(plan, this, rescuer)
            outcome = this.reply.outcome
        finally:
            under_way.discard(driver)
            if rescuer:
                rescuer.close()
            if driver.is_stopped and outcome is Outcome.CANCELLED:
                outcome = Outcome.ERROR
            last = driver.attempts[driver.delivered].as_received if driver.attempts else None
            record = recorder.record(
                driver.attempts,
                upstream=upstream.name,
                endpoint=call.endpoint,
                info=call.info,
                mode=None,
                status=last.status if last else None,
                outcome=outcome,
                error_type=last.error_type if last else None,
                delivered=driver.delivered,
            )
            self._service.publish(record)
        usage = sum((each.tokens for each in record.attempts if each.tokens), Tokens())
        return replace(this.final_reply(result, record.id), usage=usage)


class _Round:
    """The `Receiver` of an agent's round. It writes the request anew for each fallback."""

    reply: Reply  # of the latest attempt
    _reading: Reading
    _joined_reading: Reading
    _sent: Written
    _call: Call
    has_learnt = False  # what to leave out, so the request is worth writing again

    def __init__(
        self, request: ModelRequest, upstream: Upstream, model: str, on_delta: OnDelta
    ) -> None:
        self._request = request
        self._upstream = upstream
        self._model = model
        self._dialect = dialect_for_agents(upstream.dialect or DEFAULT_DIALECT)
        self._on_delta = on_delta
        self._written: dict[str, Written] = {}  # by source
        self._draft = LiveDraft(on_delta)

    async def first_call(self) -> Call:
        return await self._write(self._upstream, self._model, self._dialect)

    async def call_for_fallback(self, upstream: Upstream, model: str | None) -> Call | None:
        dialect = upstream.dialect or assumed_dialect(self._dialect, model)
        try:
            return await self._write(upstream, model or self._model, dialect_for_agents(dialect))
        except HarnessError:  # its dialect has no codec, or it can't take an option or a file
            return None

    def on_attempt(
        self, call: Call, audit: Audit | None, may_retry: bool, gate: Gate | None
    ) -> None:
        assert audit is not None, "a round is generation"
        source = str(Target(call.upstream.name, call.info.model))
        self._call = call
        self._sent = self._written[source]
        self._reading = self._reading_of(audit)
        self._draft.begin(gate)

    async def on_rescue(self, audit: Audit) -> None:
        self._joined_reading = self._reading_of(audit)

    def on_join(self, gate: Gate) -> None:
        self._reading = self._joined_reading
        self._draft.go_on(gate, self._reading.take_deltas())

    def on_head(self, status: int, headers: Headers) -> None:
        pass

    def on_chunk(self, chunk: bytes, events: list[Judged]) -> bool:
        if events:
            self._draft.add(self._reading.take_deltas(), events[-1][1])
        if self._reading.is_too_large:
            raise ReceiverStopped(Ending.REPLY_TOO_LARGE)
        return not self._draft.has_news

    async def drain(self) -> None:
        await self._draft.show()

    on_release = drain

    def on_open(self) -> None:
        """It keeps its request, since it can still withdraw its draft."""

    async def on_end(self, result: AttemptResult, last_event: Judged | None) -> bool:
        await self._draft.end(self._reading.take_deltas(), result.is_answer)
        reply = self._reading.reply(result, result.ending.error_type or "")
        tolerate = self._call.upstream.audit_options.tolerate
        self.reply = reply = judged(reply, result, self._request, tolerate, self._sent.has_effects)
        return result.kind is ResultKind.ANSWER and bool(reply.failure and reply.failure.retryable)

    @property
    def committed(self) -> bool:
        """A history that is too long goes back to the harness, which can shorten it."""
        return self.reply.failure is None or self.reply.failure.too_long

    async def on_retry(self) -> None:
        await self._on_delta("retry", "")

    def final_reply(self, result: AttemptResult, stream_id: str) -> Reply:
        reply = self.reply
        if (failure := reply.failure) is None:
            return replace(reply, files_left_out=self._sent.wire.files_left_out)
        upstream = self._call.upstream
        if failure.refused == "summaries" and self._sent.profile["reasoning_summaries"]:
            upstream.learnt["reasoning_summaries"], self.has_learnt = False, True
        message = without_keys(failure.message, [upstream.key or ""])
        # The provider's words may quote a part of our key, or its balance. A 404's name the model.
        if result.status == 403 or (result.kind is ResultKind.KEY_REFUSED and result.status != 404):
            message = f"{reply.outcome}: {result.error_type}: check the server's key"
        message = f"{message} (upstream {upstream.name}, stream {stream_id})"
        # What a fallback refuses during an outage says nothing of the agent's own model.
        is_own = upstream is self._upstream and self._call.info.model == self._model
        lasting = failure.lasting and is_own
        return replace(
            reply, failure=replace(failure, message=message, retryable=False, lasting=lasting)
        )

    def _reading_of(self, audit: Audit) -> Reading:
        most = self._request.max_reply_values
        return Reading(audit, self._sent.wire, self._call.info.choices, most)

    async def _write(self, upstream: Upstream, model: str, dialect: Dialect) -> Call:
        request = self._request
        if dialect is not self._dialect:  # `extra` is written in the agent's own dialect
            request = replace(request, options=replace(request.options, extra={}))
        made_from = upstream, model, CODECS[dialect.name], request, "agent", True
        call, written = await run_work("turn", request.is_long, write_call, *made_from)
        self._written[written.wire.source] = written
        return call
