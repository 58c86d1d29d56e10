"""What the twin test does not ask of the SDKs: that they get the same objects, and our words."""

import re
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import product

import pytest

from lastword.drill.answers import PROSE
from lastword.drill.dialects import DIALECTS as SPOKEN
from lastword.drill.faults import Fault
from tests.e2e.delivery import tables
from tests.support import node
from tests.support.drill import drill_request, running_drill, takes_tools
from tests.support.service import Service
from tests.twin.clients.python_sdks import reply_to
from tests.twin.clients.sdks import CLIENTS, DIALECTS, FURTHER, VERCEL, Call, make_all, wishes

pytestmark = pytest.mark.slow

PROTECTED = ("guard", "rescue", "hold")
RETRY = "retries = 1; retry_backoff = 0.01; retry_budget = 20"
FAULTS = ("cut", "cut-mid-event", "reset", "error-event", "quiet-error", "bad-arguments", "stall")
OUR_ERROR = re.compile(r"Lastword: (?P<outcome>\w+): .*?\(stream (?P<id>[\w-]+)\)")
# Besides `error-event`: the faults that are an error of the provider's own, which the SDK raises.
OWN_ERRORS = {
    ("ollama", "ollama", "bad-arguments"): "error parsing tool call",
    ("ollama", "ollama-generate", "bad-arguments"): "error parsing tool call",
    ("anthropic", "anthropic-bedrock", "quiet-error"): "The drill failed",
}
ARN = "arn:aws:bedrock:us-east-1:123456789012:inference-profile/us.anthropic.claude-v1:0"

every_client = pytest.mark.parametrize("client", CLIENTS, ids=str)
every_mode = pytest.mark.parametrize("mode", PROTECTED)


@pytest.fixture(scope="module")
def drill():
    node.ready()
    with running_drill() as drill:
        yield drill


@pytest.fixture(scope="module")
def service(drill):
    upstreams = {mode: f'mode = "{mode}"; retries = 0' for mode in ("observe", *PROTECTED)}
    # Without retries it would keep nothing back.
    upstreams["rescue"] = f'mode = "rescue"; {RETRY}'
    for mode in PROTECTED:
        # Only stalls meet the short deadline, so that a busy machine can't change another call.
        upstreams[f"{mode}-hasty"] = f"{upstreams[mode]}; idle_timeout = 1"
        padded = f'mode = "{mode}"; keep_alive = 0.05; {RETRY}'
        upstreams |= {f"padded-{mode}-{dialect}": padded for dialect in DIALECTS}
    with Service(upstream=drill.url, config=tables(drill.url, **upstreams)) as service:
        yield service


def measure(service, streamed):
    def call(client, fault, mode):
        url = f"{service.url}/{mode}{'-hasty' * (fault == 'stall')}"
        return Call(client, url, wishes(fault=fault), streamed)

    return make_all({cell: call(*cell) for cell in product(CLIENTS, FAULTS, PROTECTED)})


def assert_is_visible(seen, client):
    # `ai` throws only once there has been content.
    assert seen.raised or (client in VERCEL and not seen.text and seen.text_rejected), seen


def providers_words(client, fault):
    if fault == "error-event":
        return "The drill is overloaded"
    return OWN_ERRORS.get((client.package, client.dialect, fault))


def assert_is_named(seen, client, fault, service):
    outcome = SPOKEN[client.dialect].outcomes[Fault(fault)]
    named = OUR_ERROR.search(seen.errors)
    assert named, seen
    assert named["outcome"] == service.record(named["id"])["outcome"] == outcome


class TestStreams:
    @pytest.fixture(scope="class")
    @staticmethod
    def matrix(service):
        return measure(service, streamed=True)

    @every_client
    @every_mode
    @pytest.mark.parametrize("fault", FAULTS)
    def test_no_cell_is_silent(self, matrix, client, fault, mode):
        seen = matrix[client, fault, mode]
        assert_is_visible(seen, client)
        if (client.dialect, fault) != ("openai-completions", "bad-arguments"):  # they are its text
            assert PROSE.startswith(seen.text)
        if mode == "hold":
            assert seen.text == ""

    @every_client
    @every_mode
    @pytest.mark.parametrize("fault", FAULTS)
    def test_the_error_says_what_happened(self, matrix, service, client, fault, mode):
        seen = matrix[client, fault, mode]
        if words := providers_words(client, fault):
            assert words in seen.errors
            if mode != "hold" and client not in VERCEL and not seen.yielded:
                return  # the provider's event comes first, and is what the SDK raises
        assert_is_named(seen, client, fault, service)


@pytest.mark.parametrize("dialect", SPOKEN)
@pytest.mark.parametrize("streamed", [True, False], ids=["streamed", "unstreamed"])
def test_the_relay_gives_each_fault_the_drills_outcome(drill, service, dialect, streamed):
    """Also where there is no SDK. `reset` and the endless faults have no reply to read."""
    spoken, url = SPOKEN[dialect], f"{service.url}/observe"
    for fault in set(Fault) - {Fault.RESET, Fault.STALL, Fault.PINGS, Fault.HANG}:
        request = drill_request(url, dialect, streamed=streamed, fault=fault.value)
        record = service.record(drill.client.request(**request))
        wanted = spoken.audited_as, spoken.outcomes[fault]
        assert (record["dialect"], record["outcome"]) == wanted, fault


def objects(call):
    """All that the SDK gives its application, but for the reply's headers."""
    with reply_to(call) as reply:
        items = list(reply) if call.streamed else [reply]
    plain = [item if isinstance(item, dict) else item.model_dump() for item in items]
    return [item | {"ResponseMetadata": None, "sdk_http_response": None} for item in plain]


@pytest.mark.parametrize("client", FURTHER, ids=str)
@pytest.mark.parametrize("streamed", [True, False], ids=["streamed", "unstreamed"])
def test_an_sdk_gives_the_same_objects_in_every_mode(drill, service, client, streamed):
    answers = [(fault, False) for fault in ("none", "token-limit", "refusal", "empty")]
    calls = [("none", True), ("token-limit", True)] if takes_tools(client.dialect) else []
    model = ARN if "bedrock" in client.dialect else "drill"
    for fault, tool in answers + calls:
        call = Call(client, drill.url, wishes(fault=fault), streamed, model=model, tool=tool)
        direct = objects(call)
        for mode in ("observe", *PROTECTED):
            through = objects(replace(call, url=f"{service.url}/{mode}"))
            assert through == direct, (fault, tool, mode)


class TestUnstreamedCalls:
    @pytest.fixture(scope="class")
    @staticmethod
    def matrix(service):
        return measure(service, streamed=False)

    @every_client
    @every_mode
    def test_every_fault_raises(self, matrix, service, client, mode):
        for fault in FAULTS:
            seen = matrix[client, fault, mode]
            assert seen.raised, fault
            if fault == "error-event" or (client.package, fault) == ("ollama", "bad-arguments"):
                assert providers_words(client, fault) in seen.errors  # an HTTP error, passed on
            else:
                assert_is_named(seen, client, fault, service)


class TestKeepAlives:
    """The wait for a retry makes the silence before the first event, and pauses those after it."""

    SLOW = wishes(words=3, pause=0.15)
    LATE_AND_SLOW = SLOW | wishes(fault="rate-limit", retry_after=1, attempts=1)
    # At the start of a body, and between its events.
    PADDING = {
        "text/event-stream": (r"[\n:]", r"\}\n\n[\n:].*data: "),
        "application/x-ndjson": (" ", r"\}\n +\{"),
        "application/vnd.amazon.eventstream": ("[^{]*keepalive", '"p":.*keepalive.*"p":'),
    }

    @pytest.fixture(scope="class")
    @classmethod
    def padded(cls, service):
        calls = {}
        for client, mode in product(CLIENTS, PROTECTED):
            url = f"{service.url}/padded-{mode}-{client.dialect}"
            cases = {
                "none": cls.LATE_AND_SLOW | wishes(id=f"{client}-{mode}"),
                "cut": cls.SLOW | wishes(fault="cut", after=99),
                "rate-limit": wishes(fault="rate-limit", retry_after=1),
            }
            for fault, headers in cases.items():
                calls[client, fault, mode] = Call(client, url, headers)
        return make_all(calls)

    def test_such_a_reply_is_padded(self, drill, service):
        def check(mode, dialect):
            name = f"padded-{mode}-{dialect}"
            request = drill_request(f"{service.url}/{name}", dialect, id=name)
            request["headers"] |= self.LATE_AND_SLOW
            reply = drill.client.request(**request)
            body, form = reply.text.replace("\r\n", "\n"), reply.headers["content-type"]
            first, between = self.PADDING[form.partition(";")[0]]
            assert re.match(first, body, re.DOTALL), name
            if mode != "hold":
                assert re.search(between, body, re.DOTALL), name

        with ThreadPoolExecutor(8) as pool:
            for checked in [pool.submit(check, *pair) for pair in product(PROTECTED, DIALECTS)]:
                checked.result()

    @every_client
    @every_mode
    def test_padding_leaves_the_text_alone(self, padded, client, mode):
        seen = padded[client, "none", mode]
        assert (seen.text.split(), seen.errors) == (PROSE.split()[:3], "")

    @every_client
    @every_mode
    @pytest.mark.parametrize("fault", ["cut", "rate-limit"])
    def test_a_failure_after_padding_is_visible(self, padded, service, client, fault, mode):
        seen = padded[client, fault, mode]
        assert_is_visible(seen, client)
        assert_is_named(seen, client, fault, service)
