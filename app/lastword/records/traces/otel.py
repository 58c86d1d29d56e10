"""Spans, through OpenTelemetry's SDK. It is imported only when traces are on.

The provider is not the global one, or FastAPI would add spans of its own, with query strings.
"""

import logging
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from importlib import metadata
from time import time_ns

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import SERVICE_NAME, Resource
from opentelemetry.sdk.trace import ReadableSpan, TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SpanExporter, SpanExportResult

from lastword.net.headers import Headers, without
from lastword.records.origin import Attributes, Kind, Origin
from lastword.records.record import Record
from lastword.records.sink import Sink
from lastword.records.traces.conventions import SCHEMA_URL, send_request


def _without_the_header(record: logging.LogRecord) -> bool:
    """The SDK quotes a header that it can't read, and that is often the collector's key."""
    record.msg, record.args = "an OTEL_ header that is not name=value is left out", ()
    return True


logging.getLogger("opentelemetry.util.re").addFilter(_without_the_header)


class Traces(Sink):
    """A request's spans begin on the event loop, and this sink describes and ends them."""

    name = "traces"
    batch_seconds = 0.25

    def __init__(self, on_drop: Callable[[int], None]) -> None:
        resource = Resource.create()
        if str(resource.attributes[SERVICE_NAME]).startswith("unknown_service"):
            resource = resource.merge(Resource({SERVICE_NAME: "lastword"}))
        self._provider = provider = TracerProvider(resource=resource, shutdown_on_exit=False)
        self._exporter = _Exporter(self.drop)
        self._processor = _Processor(self._exporter)
        provider.add_span_processor(self._processor)
        self._tracer = provider.get_tracer("lastword", metadata.version("lastword"), SCHEMA_URL)
        super().__init__(on_drop)

    def begin(self, origin: Origin, kind: Kind) -> Origin:
        """The origin with a new span: under the one that it has, or else under the client's."""
        if isinstance(origin.span, _Span):
            return origin._replace(span=origin.span.child(kind, {}))
        parent = _clients_span(origin.traceparent) if origin.trace_id else trace.INVALID_SPAN
        # A `tracestate` belongs to the client's trace, so it goes where that could not be joined.
        stale = (b"traceparent",) if origin.trace_id else (b"traceparent", b"tracestate")
        started = _start(self._tracer, parent, kind, {}, None)
        span = _Span(self._tracer, started, stale if origin.traceparent else ())
        return origin._replace(trace_id=f"{started.get_span_context().trace_id:032x}", span=span)

    def write(self, batch: list[Record]) -> None:
        for record in batch:
            if record.span is not None and record.span.is_sampled:
                send_request(record.span, record)

    def unwritten(self) -> int:
        return super().unwritten() + self._processor.taken - self._exporter.settled

    def close(self, patience: float = 2) -> None:
        """The SDK alone would wait 30 s for a dead collector."""
        super().close(patience)
        flushing = threading.Thread(target=self._provider.shutdown, daemon=True)
        flushing.start()
        flushing.join(patience)


@dataclass(slots=True)
class _Span:
    tracer: trace.Tracer
    span: trace.Span
    replaced_headers: tuple[bytes, ...]
    stopped_at: int | None = None

    @property
    def is_sampled(self) -> bool:
        return self.span.is_recording()

    def child(self, kind: Kind, attributes: Attributes, at: int | None = None) -> "_Span":
        started = _start(self.tracer, self.span, kind, attributes, at)
        return _Span(self.tracer, started, self.replaced_headers)

    def propagate(self, headers: Headers) -> Headers:
        if not self.replaced_headers:
            return headers
        ids = self.span.get_span_context()
        value = b"00-%032x-%016x-%02x" % (ids.trace_id, ids.span_id, ids.trace_flags)
        return [*without(headers, *self.replaced_headers), (b"traceparent", value)]

    def stop(self, at: int | None = None) -> None:
        self.stopped_at = at or time_ns()

    def send(self, name: str, attributes: Attributes) -> None:
        if self.is_sampled:
            self.span.update_name(name)
            self.span.set_attributes({k: v for k, v in attributes.items() if v is not None})
            if attributes.get("error.type"):
                self.span.set_status(trace.StatusCode.ERROR)
            self.span.end(self.stopped_at)


class _Processor(BatchSpanProcessor):
    taken = 0

    def on_end(self, span: ReadableSpan) -> None:
        self.taken += span.context.trace_flags.sampled
        super().on_end(span)


class _Exporter(SpanExporter):
    """It counts what the collector did not take."""

    def __init__(self, drop: Callable[[int, str], None]) -> None:
        self.settled = 0
        self._exporter = OTLPSpanExporter()
        self._drop = drop

    def export(self, spans: Sequence[ReadableSpan]) -> SpanExportResult:
        if (result := self._exporter.export(spans)) is not SpanExportResult.SUCCESS:
            self._drop(len(spans), "the collector did not take them")
        self.settled += len(spans)
        return result


def _start(
    tracer: trace.Tracer, parent: trace.Span, kind: Kind, attributes: Attributes, at: int | None
) -> trace.Span:
    context = trace.set_span_in_context(parent, Context())
    known = {key: value for key, value in attributes.items() if value is not None}
    return tracer.start_span("", context, trace.SpanKind[kind], known, start_time=at)


def _clients_span(traceparent: bytes) -> trace.Span:
    """Not by the SDK's propagator, which logs whatever a client gets wrong."""
    trace_id, span_id, flags = (int(part, 16) for part in traceparent.split(b"-")[1:4])
    return trace.NonRecordingSpan(
        trace.SpanContext(trace_id, span_id, True, trace.TraceFlags(flags & 3))
    )
