"""One client request, in its four phases: route, attempt, deliver, record."""

from functools import partial

from lastword.net.bodies.memory import Share
from lastword.net.downstream import ClientLeft, Downstream
from lastword.net.duplex import SWITCHING
from lastword.net.errors import HttpError, LimitError, drop_tracebacks
from lastword.net.headers import find
from lastword.net.timers import Interrupt
from lastword.records.record import Record
from lastword.relay.client import Client
from lastword.relay.intake import Intake
from lastword.relay.writer import Writer
from lastword.runtime.service import Service
from lastword.runtime.shutdown import shutting_down
from lastword.upstream.call import Call
from lastword.upstream.driver import Driver
from lastword.upstream.plan import Plan
from lastword.upstream.recorder import Recorder
from lastword.upstream.rescuer import Rescuer
from lastword_auditor.wire import Ending, Outcome, is_stream_type

_TIMEOUT = Ending.CLIENT_TIMEOUT.value
_HOLD_LIMITS = (Ending.MAX_HOLD_BYTES, Ending.MAX_HOLD_TOTAL_BYTES)
_STALLED = "the request's body stopped for longer than client_timeout"


class Exchange:
    def __init__(self, service: Service, intake: Intake, downstream: Downstream) -> None:
        self._service = service
        self._intake = intake
        origin = service.begin_span(intake.origin, "SERVER")
        self._recorder = Recorder(
            "relay", intake.caller, origin, intake.request.method, intake.path
        )
        self._client = Client(self._recorder.id, downstream, self.abandon)
        self._share = Share(service.request_memory, intake.config.settings.queue_timeout)
        self._driver = Driver(service.metrics, service.capture_budget, origin.span)
        self._interrupt = Interrupt()
        self._writer: Writer | None = None
        self._rescuer: Rescuer | None = None
        self._error_code: str | None = None
        self._was_left = False

    async def run(self) -> None:
        service, client = self._service, self._client
        service.shutdown.under_way.add(self)
        try:
            with self._interrupt:
                try:
                    await self._relay()
                except HttpError as error:
                    await self._send_error(error)
        except (TimeoutError, ClientLeft):
            self._was_left = True
            if self._driver.is_stopped and client.status is None:
                await self._send_error(shutting_down())
            elif client.has_stalled and client.status is None:
                await self._send_error(LimitError(408, _TIMEOUT, _STALLED, _TIMEOUT))
        finally:
            service.shutdown.under_way.discard(self)
            client.close()
            self._share.release()
            if self._rescuer:
                self._rescuer.close()
            if self._writer:
                self._writer.close()
            service.publish(self._record())

    def stop(self) -> None:
        self._driver.stop()
        if not self._driver.attempts:  # its request is still arriving
            self.abandon()

    def abandon(self) -> None:
        self._interrupt.fire()

    async def _relay(self) -> None:
        service, intake, client = self._service, self._intake, self._client
        call = await self._take_call()
        upstreams, redirect = intake.config.upstreams, partial(intake.redirect, call)
        plan = Plan(call, upstreams, service.metrics, redirect, None, service.holders, intake.mode)
        self._writer = writer = Writer(client, call, intake, service, self._share)
        if intake.mode == "rescue" and call.info.streamed:
            self._rescuer = Rescuer(writer, call, service.rescue_budget)
        result = await self._driver.run(plan, writer, self._rescuer)
        if result.ending in _HOLD_LIMITS:
            service.refusals.note(result.ending.value)
        if client.status != SWITCHING:
            await writer.finish(self._driver.is_stopped)

    async def _take_call(self) -> Call:
        upstream = self._intake.route()
        self._service.shutdown.refuse_if_closing()
        return await self._intake.to_call(upstream, self._client, self._share)

    async def _send_error(self, error: HttpError) -> None:
        self._error_code = error.code
        drop_tracebacks(error)
        self._share.release()
        if isinstance(error, LimitError):
            self._service.refusals.note(error.limit)
        await self._tell(error)

    async def _tell(self, error: HttpError) -> None:
        await self._client.send_error(error, self._intake.error_dialect())

    def _record(self) -> Record:
        intake = self._intake
        outcome, error_type = self._what_the_client_got()
        return self._recorder.record(
            self._driver.attempts,
            upstream=intake.upstream.name if intake.upstream else None,
            endpoint=intake.endpoint,
            info=intake.info,
            mode=intake.mode,
            status=self._client.status,
            outcome=outcome,
            error_type=error_type,
            is_stream=self._is_stream(error_type),
            delivered=self._delivered(),
        )

    def _delivered(self) -> int:
        set_aside = self._writer.delivered if self._writer else -1
        return self._driver.delivered if set_aside == -1 else set_aside

    def _is_stream(self, error_type: str | None) -> bool:
        """Whether one was asked for, or came. Not if we refused it for another cause."""
        attempts, signs = self._driver.attempts, self._intake.signs
        if signs is None or not attempts:
            return error_type == Ending.UNAUDITED_STREAM
        media_type = find(attempts[-1].headers, b"content-type")
        return signs.is_asked or is_stream_type(media_type)

    def _what_the_client_got(self) -> tuple[Outcome | None, str | None]:
        attempts, writer = self._driver.attempts, self._writer
        if not attempts and (code := self._error_code):
            return Outcome.CANCELLED if self._client.has_stalled else Outcome.ERROR, code
        if attempts and writer and not (self._was_left and writer.is_behind):
            result = attempts[self._delivered()].as_received
            return result.outcome, result.error_type
        if self._driver.is_stopped:
            return Outcome.ERROR, Ending.SHUTDOWN.error_type
        return Outcome.CANCELLED, None
