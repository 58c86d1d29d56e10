"""Spans, as a collector on loopback decodes them with the official protobuf types."""

import subprocess
import sys
from dataclasses import dataclass

import httpx
import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.trace.v1.trace_pb2 import Span, Status

from lastword.records.traces import variables as otel_variables
from tests.e2e.conftest import ANSWER, CHAT, DONE, STOP, chunk, event, question, unique
from tests.sockets.rig import SocketProvider, answer, opened
from tests.support.service import Service, eventually
from tests.support.upstream import Reply, Upstream

PARENT, SECRET = "00f067aa0ba902b7", "nobody-may-read-this"
CONFIG = """
retries = 1
retry_backoff = 0.01
[upstreams.openai]
dialect = "openai-chat"
[agents.default]
model = "openai/m"
tools = ["tools.py:tools"]
"""
TOOLS = """
import asyncio
from lastword_harness import ToolError

done = asyncio.Event()

async def slow(word: str) -> str:
    await done.wait()
    return word

async def quick(word: str) -> str:
    asyncio.get_running_loop().call_later(0.01, done.set)
    raise ToolError(word)

tools = [slow, quick]
"""


@dataclass
class Got:
    proto: Span
    service: str
    schema: str

    def __post_init__(self):
        self.attributes = {pair.key: plain(pair.value) for pair in self.proto.attributes}
        self.id, self.parent = self.proto.span_id.hex(), self.proto.parent_span_id.hex()
        self.name, self.failed = self.proto.name, self.proto.status.code == Status.STATUS_CODE_ERROR
        self.start, self.end = self.proto.start_time_unix_nano, self.proto.end_time_unix_nano

    def has(self, attributes):
        return {key: self.attributes.get(key) for key in attributes} == attributes


def plain(value):
    held = getattr(value, value.WhichOneof("value"))
    return [plain(each) for each in held.values] if hasattr(held, "values") else held


class Collector(Upstream):
    def variables(self, **more):
        self.script(Reply(headers={"content-type": "application/x-protobuf"}))
        return {"OTEL_EXPORTER_OTLP_ENDPOINT": self.url, "OTEL_BSP_SCHEDULE_DELAY": "20", **more}

    def spans(self, trace):
        """In the order of their starts."""
        found = []
        for request in [each for each in self.requests if each.replied.is_set()]:
            assert request.target == b"/v1/traces"
            assert SECRET.encode() not in request.body
            for group in ExportTraceServiceRequest.FromString(request.body).resource_spans:
                about = {pair.key: plain(pair.value) for pair in group.resource.attributes}
                found += [
                    Got(span, about["service.name"], scope.schema_url)
                    for scope in group.scope_spans
                    for span in scope.spans
                    if span.trace_id.hex() == trace
                ]
        return sorted(found, key=lambda span: span.start)

    def wait_for(self, count, trace):
        eventually(lambda: len(self.spans(trace)) >= count)
        return self.spans(trace)


@pytest.fixture(scope="module")
def collector():
    with Collector() as collector:
        yield collector


@pytest.fixture(scope="module")
def service(provider, collector):
    env = collector.variables(OTEL_EXPORTER_OTLP_HEADERS=f"x-team=a%20b,api-key: {SECRET}")
    service = Service(upstream=provider.url, config=CONFIG, env=env)
    (service.folder / "tools.py").write_text(TOOLS)
    with service:
        yield service


@pytest.fixture
def trace():
    return unique()[1:]


def under(trace, flags="01"):
    return {"traceparent": f"00-{trace}-{PARENT}-{flags}"}


def test_a_rescued_request(service, collector, up, ask, trace):
    usage = {"prompt_tokens": 1000, "completion_tokens": 10, "prompt_cache_hit_tokens": 200}
    up.script(
        Reply([]), Reply([chunk(SECRET, model="gpt-5-x"), chunk(finish="stop", usage=usage), DONE])
    )
    headers = under(trace) | {"authorization": f"Bearer {SECRET}", "tracestate": "a=b"}
    reply = ask(model="gpt-5", path=f"{CHAT}?key={SECRET}", headers=headers, messages=[SECRET])
    record = service.record(reply)
    request, cut, whole = collector.wait_for(3, trace)

    assert (request.name, request.parent, request.failed) == ("chat gpt-5", PARENT, False)
    assert (request.service, request.proto.kind) == ("lastword", Span.SPAN_KIND_SERVER)
    assert "semconv-genai-dev/0.1.0" in request.schema
    assert request.has(
        {
            "gen_ai.operation.name": "chat",
            "gen_ai.provider.name": "openai",
            "gen_ai.request.model": "gpt-5",
            "gen_ai.response.model": "gpt-5-x",
            "gen_ai.response.finish_reasons": ["stop"],
            "gen_ai.usage.input_tokens": 1000,
            "gen_ai.usage.cache_read.input_tokens": 200,
            "gen_ai.usage.output_tokens": 10,
            "lastword.outcome": "completed",
            "lastword.rescued": True,
            "lastword.stream_id": record["id"],
            "lastword.cost_dollars": record["cost_dollars"],
        }
    )
    assert (cut.parent, cut.failed, whole.parent, whole.failed) == (
        request.id,
        True,
        request.id,
        False,
    )
    assert cut.has(
        {
            "error.type": "transport_closed",
            "lastword.fault": "upstream",
            "http.response.status_code": 200,
        }
    )
    assert whole.has(
        {"lastword.outcome": "completed", "http.request.resend_count": 1, "server.port": up.port}
    )
    assert request.start <= cut.start < cut.end <= whole.start < whole.end <= request.end
    heard = [(each.headers["traceparent"], each.headers["tracestate"]) for each in up.requests]
    assert heard == [(f"00-{trace}-{span.id}-01", "a=b") for span in (cut, whole)]
    assert record["trace_id"] == trace


def test_a_turn_with_tools(service, collector, up, trace):
    calls = [
        {
            "index": at,
            "id": f"c{at}",
            "function": {"name": name, "arguments": f'{{"word": "{SECRET}"}}'},
        }
        for at, name in enumerate(("slow", "quick", SECRET))
    ]
    calling = event({"choices": [{"index": 0, "delta": {"tool_calls": calls}}]})
    up.script(Reply([calling, STOP, DONE]), Reply([chunk(SECRET), STOP, DONE]))
    body = {"message": SECRET, "sessionId": "talk"}
    httpx.post(f"{service.url}/api/chat", json=body, headers=under(trace)).raise_for_status()

    turn, first, attempt, slow, quick, made_up, second, _ = spans = collector.wait_for(8, trace)
    tools = [f"execute_tool {name}" for name in ("slow", "quick", "other")]
    assert [span.name for span in spans] == [
        "invoke_agent default",
        "chat m",
        "POST",
        *tools,
        "chat m",
        "POST",
    ]
    assert (turn.parent, attempt.parent) == (PARENT, first.id)
    assert {span.parent for span in (first, slow, quick, made_up, second)} == {turn.id}
    assert turn.has(
        {
            "gen_ai.agent.name": "default",
            "gen_ai.conversation.id": "talk",
            "lastword.outcome": "completed",
        }
    )
    assert first.has({"lastword.outcome": "tool_use"})
    assert slow.has(
        {"gen_ai.tool.name": "slow", "gen_ai.tool.call.id": "c0", "lastword.result": "ok"}
    )
    assert [span for span in spans if span.failed] == [quick, made_up]
    assert first.end <= slow.start and quick.end < slow.end <= second.start < turn.end
    assert up.requests[0].headers["traceparent"] == f"00-{trace}-{attempt.id}-01"


@pytest.mark.parametrize("headers", [{}, {"traceparent": "junk", "tracestate": "a=b"}])
def test_without_a_parent_a_request_begins_a_trace(service, collector, up, ask, headers):
    up.script(Reply(ANSWER))
    trace = service.record(ask(headers=headers))["trace_id"]
    request, attempt = collector.wait_for(2, trace)
    assert (request.parent, up.requests[0].headers.get("tracestate")) == ("", None)
    heard = up.requests[0].headers.get("traceparent", "")
    assert heard[:-3] == (f"00-{trace}-{attempt.id}" if headers else "")


def test_a_client_that_does_not_sample_gets_no_spans(service, collector, up, ask, trace):
    up.script(Reply(ANSWER))
    assert service.record(ask(headers=under(trace, "00")))["trace_id"] == trace
    assert up.requests[0].headers["traceparent"].endswith("-00")
    collector.wait_for(2, service.record(ask())["trace_id"])
    assert collector.spans(trace) == []


def test_a_request_that_the_client_signed_keeps_its_header(service, up, ask, trace):
    up.script(Reply(ANSWER))
    ask(headers=under(trace) | {"authorization": "AWS4-HMAC-SHA256 Credential=a/b, Signature=c"})
    assert up.requests[0].headers["traceparent"] == under(trace)["traceparent"]


def test_a_refused_request_is_an_error_with_no_attempt(service, collector, ask, trace):
    ask(headers=under(trace) | {"x-lastword-mode": "junk"})
    [request] = collector.wait_for(1, trace)
    assert request.failed and request.has({"error.type": "invalid_mode"})


def test_a_mistyped_header_for_the_collector_is_not_quoted(service, collector, up, ask, trace):
    up.script(Reply(ANSWER))
    ask(headers=under(trace))
    collector.wait_for(2, trace)
    assert collector.requests[-1].headers["x-team"] == "a b"
    assert "not name=value" in service.stderr
    assert SECRET not in service.stderr


@pytest.mark.slow
def test_each_worker_sends_what_waits_when_it_stops(up, collector, send, trace):
    up.script(Reply(ANSWER))
    env = collector.variables(OTEL_BSP_SCHEDULE_DELAY="600000", OTEL_SERVICE_NAME="edge")
    with Service("--workers", 2, upstream=up.url, env=env) as service:
        for _ in range(20):
            headers = under(trace) | {"connection": "close"}
            send("POST", f"{service.url}/openai{CHAT}", json=question(), headers=headers)
    spans = collector.wait_for(40, trace)
    assert (len({span.id for span in spans}), {span.service for span in spans}) == (40, {"edge"})


@pytest.mark.slow
@pytest.mark.parametrize("fault", ["closed", "stalled", "bad variable"])
def test_a_dead_collector_harms_neither_replies_nor_the_shutdown(up, send, closed_url, fault):
    up.script(Reply(ANSWER))
    with Collector() as collector:
        env = collector.variables(OTEL_EXPORTER_OTLP_TIMEOUT="3600", OTEL_BSP_MAX_QUEUE_SIZE="512")
        collector.script(Reply(framing="raw", ending="stall"))
        if fault == "closed":
            env |= {"OTEL_EXPORTER_OTLP_ENDPOINT": closed_url, "OTEL_EXPORTER_OTLP_TIMEOUT": "0.1"}
        elif fault == "bad variable":
            env["OTEL_BSP_MAX_QUEUE_SIZE"] = "-1"
        with Service(upstream=up.url, env=env) as service:
            for _ in range(300):
                reply = send("POST", f"{service.url}/openai{CHAT}", json=question())
                assert reply.body == b"".join(ANSWER)
            if fault == "closed":
                eventually(lambda: service.total("dropped_records_total", sink="traces"))
            assert ("no traces are sent" in service.stderr) == (fault == "bad variable")
            service.process.terminate()
            assert service.process.wait(20) == 0  # the SDK alone would take 30 s


@pytest.mark.slow
def test_switched_off_the_sdk_is_not_even_imported():
    code = """
import sys
from lastword.process.application import create_app
from lastword.settings import Settings
create_app(Settings(stream_log=False, open_access=True))
heavy = ("opentelemetry.sdk", "opentelemetry.exporter", "google.protobuf", "genai_prices")
print([name for name in sys.modules if name.startswith(heavy)])
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "[]\n"


ENDPOINT = {"OTEL_EXPORTER_OTLP_ENDPOINT": "http://localhost:4318"}


@pytest.mark.parametrize(
    ("environ", "is_on", "warning"),
    [
        ({"OTEL_SERVICE_NAME": "edge"}, False, None),
        ({"OTEL_TRACES_EXPORTER": "otlp"}, True, None),
        ({"OTEL_EXPORTER_OTLP_TRACES_ENDPOINT": "http://localhost:4318/v1/traces"}, True, None),
        (ENDPOINT | {"OTEL_SDK_DISABLED": "TRUE"}, False, None),
        (ENDPOINT | {"OTEL_TRACES_EXPORTER": "none"}, False, None),
        (ENDPOINT | {"OTEL_TRACES_EXPORTER": "zipkin"}, False, "OTEL_TRACES_EXPORTER"),
        (ENDPOINT | {"OTEL_EXPORTER_OTLP_PROTOCOL": "grpc"}, False, "http/protobuf"),
        ({"OTEL_EXPORTER_OTLP_ENDPOINT": "localhost:4318"}, False, "http://"),
    ],
)
def test_the_variables_that_switch_it(environ, is_on, warning):
    assert otel_variables.wants_traces(environ) == is_on
    assert [warning in each for each in otel_variables.trace_warnings(environ)] == [True] * bool(
        warning
    )


def test_each_response_on_a_socket_has_its_spans(collector, trace):
    with (
        SocketProvider() as up,
        Service(upstream=up.url, env=collector.variables()) as service,
        opened(service, up, headers=under(trace)) as ends,
    ):
        for events in (answer(), answer()[:5]):
            ends.ask(input=SECRET)
            ends.up.send(*events)
        ends.up.close()
        spans = [span for span in collector.wait_for(6, trace) if span.parent == PARENT]
    assert [(span.name, span.attributes.get("lastword.outcome")) for span in spans] == [
        ("GET", None),
        ("chat gpt-4o", "completed"),
        ("chat gpt-4o", "transport_closed"),
    ]
