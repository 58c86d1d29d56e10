"""What all requests of one process share."""

import logging
import os
from typing import TYPE_CHECKING

from msgspec.structs import replace

from lastword.net.bodies.memory import RequestMemory
from lastword.net.budget import MemoryBudget
from lastword.records.captures.recording import MAX_RECORDING_BYTES
from lastword.records.log import ReplyLog
from lastword.records.metrics.refusals import Refusals
from lastword.records.metrics.registry import CostMeter, Metrics
from lastword.records.metrics.workers import Board
from lastword.records.origin import Kind, Origin
from lastword.records.record import Record
from lastword.records.standard_output import log_descriptor
from lastword.records.stream_log.capture_log import CaptureLog
from lastword.records.stream_log.holders import Holders
from lastword.records.stream_log.writer import StreamLog
from lastword.records.traces.variables import wants_traces
from lastword.runtime.config import Config
from lastword.runtime.shutdown import SINKS_SECONDS, Shutdown, run_together

if TYPE_CHECKING:
    from lastword.records.traces.otel import Traces

_UNAUDITED = (
    "upstream %s has a stream that is not audited, at %r: a cut there can't be seen. If it is in a "
    "known dialect, name it in the upstream's setting paths. Further ones are only counted"
)
logger = logging.getLogger(__name__)


class Service:
    """Its own parts last as long as the process, and keep the first config's settings."""

    def __init__(self, config: Config) -> None:
        self.config = config  # before any thread that reads it starts
        settings = config.settings
        metrics = Metrics(settings.upstreams, settings.max_models, Board.of_this_worker)
        self.metrics = metrics
        self.shutdown = Shutdown(settings.shutdown_delay, settings.shutdown_grace)
        self.hold_budget = MemoryBudget(settings.max_hold_total_bytes)
        self.rescue_budget = MemoryBudget(settings.max_hold_total_bytes // 2)
        self.capture_budget = MemoryBudget(MAX_RECORDING_BYTES)
        self.request_memory = RequestMemory(settings.max_request_total_bytes)
        self.own_requests: set[object] = set()  # those that are not relayed
        self.refusals = Refusals(metrics)
        self.stream_log = StreamLog(settings, metrics) if settings.stream_log else None
        self.holders = Holders(self.stream_log.database if self.stream_log else None)
        log = ReplyLog(log_descriptor(), metrics.dropped_records("log").inc)
        self._traces = _open_traces(metrics) if wants_traces(os.environ) else None
        self._sinks = list(filter(None, (log, self.stream_log, CostMeter(metrics), self._traces)))
        self.capture_log: CaptureLog | None = None
        if self.stream_log:
            database, on_drop = self.stream_log.database, metrics.dropped_records("captures").inc
            self.capture_log = CaptureLog(database, lambda: self.config.settings, on_drop)
        self.adopt(config)

    def adopt(self, config: Config) -> None:
        self.config = config  # for the next request
        for name in config.upstreams:
            self.metrics.admit_upstream(name)
        for name in config.agents:
            self.metrics.admit_agent(name)

    def open_work(self) -> set[object]:
        """All that may hold a config."""
        return self.own_requests | self.shutdown.under_way

    def begin_span(self, origin: Origin, kind: Kind) -> Origin:
        return self._traces.begin(origin, kind) if self._traces else origin

    def publish(self, record: Record) -> None:
        self.metrics.count(record)
        if record.unaudited and self.metrics.count_unaudited(record.upstream or ""):
            logger.warning(_UNAUDITED, record.upstream, record.path)
        if record.evidence and self.capture_log:
            self.capture_log.add(record)
            record = replace(record, evidence=())  # or a slow sink would hold it too
        for sink in self._sinks:
            sink.add(record)

    async def aclose(self) -> None:
        await self.config.aclose()
        closers = [sink.close for sink in self._sinks if sink is not self.stream_log]
        run_together([*closers, self._close_stream_log], SINKS_SECONDS)
        for sink in filter(None, (*self._sinks, self.capture_log)):
            sink.give_up()
        for handler in logging.getLogger().handlers:  # a worker ends by its signal, with no flush
            handler.flush()

    def _close_stream_log(self) -> None:
        for sink in filter(None, (self.capture_log, self.stream_log)):  # it closes their database
            sink.close()


def _open_traces(metrics: Metrics) -> "Traces | None":
    from lastword.records.traces.otel import Traces

    try:
        return Traces(metrics.dropped_records("traces").inc)
    except Exception as error:  # not its words, which may quote a header's key
        logger.warning("no traces are sent: check the OTEL_ variables (%s)", type(error).__name__)
        return None
