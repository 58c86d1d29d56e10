"""The SDKs of Bedrock, Vertex, Ollama, Cohere and the rest take the drill for their provider,
and the library judges their own objects as the drill means them."""

import json

import botocore.exceptions
import pytest

from lastword.drill.answers import PROSE, STAND_IN_TOOL
from lastword.drill.dialects import DIALECTS
from lastword.drill.faults import Fault
from lastword_auditor import BrokenStreamError, audit_stream, ensure_whole
from tests.support.drill import drill_request, running_drill, takes_tools
from tests.twin.clients.python_sdks import make, reply_to
from tests.twin.clients.sdks import FURTHER, Call, wishes

pytestmark = pytest.mark.slow

every_client = pytest.mark.parametrize("client", FURTHER, ids=str)
both_forms = pytest.mark.parametrize("streamed", [True, False], ids=["streamed", "whole"])
# The SDK raises on these, so the library never comes to a verdict.
RAISED = {
    ("ollama", "bad-arguments"),
    ("ollama", "error-event"),
    ("boto3", "error-event"),
    ("anthropic", "error-event"),
    ("openai", "error-event"),
}
TOOL_RESULTS = {
    "bedrock-converse": {"messages": [{"role": "user", "content": [{"toolResult": {}}]}]},
    "anthropic-bedrock": {"messages": [{"role": "user", "content": [{"type": "tool_result"}]}]},
    "anthropic-vertex": {"messages": [{"role": "user", "content": [{"type": "tool_result"}]}]},
    "ollama": {"messages": [{"role": "tool", "content": "Sent"}]},
    "cohere-chat": {"messages": [{"role": "tool", "content": "Sent"}]},
    "gemini-interactions": {"input": [{"type": "function_result", "result": "Sent"}]},
}


@pytest.fixture(scope="module")
def drill():
    with running_drill() as drill:
        yield drill


def call(drill, client, streamed=True, tool=False, **wished):
    return Call(client, drill.url, wishes(**wished), streamed, tool=tool)


@every_client
@both_forms
def test_an_sdk_reads_the_text(drill, client, streamed):
    seen = make(call(drill, client, streamed))
    assert (seen["text"], seen["raised"]) == (PROSE, None)


@every_client
def test_an_sdk_is_silent_on_a_cut(drill, client):
    seen = make(Call(client, drill.url, {}, model="fault-cut"))
    assert seen["raised"] is None
    assert seen["text"] not in ("", PROSE) and PROSE.startswith(seen["text"])


@every_client
@both_forms
def test_an_sdk_shows_the_message_of_an_http_error(drill, client, streamed):
    assert (
        "rate limit was reached"
        in make(call(drill, client, streamed, fault="rate-limit"))["raised"]
    )


@pytest.mark.parametrize(
    ("fault", "code"),
    [("rate-limit", "ThrottlingException"), ("error-event", "serviceUnavailableException")],
)
def test_boto3_knows_the_kind_of_an_error(drill, fault, code):
    boto = next(client for client in FURTHER if client.package == "boto3")
    with (
        pytest.raises(botocore.exceptions.ClientError) as raised,
        reply_to(call(drill, boto, fault=fault)) as stream,
    ):
        list(stream)
    assert raised.value.response["Error"]["Code"] == code


@pytest.mark.parametrize("client", [c for c in FURTHER if takes_tools(c.dialect)], ids=str)
def test_an_sdk_reads_a_call(drill, client):
    with reply_to(call(drill, client, streamed=False, tool=True)) as reply:
        fields = reply if isinstance(reply, dict) else reply.model_dump(mode="json")
    text = json.dumps(fields).replace("\\", "")
    assert '"name": "lookup_order"' in text and '{"order_id": "example"}' in text


@pytest.mark.parametrize("dialect", TOOL_RESULTS)
def test_a_tools_result_gets_an_answer(drill, dialect):
    request = drill_request(drill.url, dialect, streamed=False, tool=STAND_IN_TOOL)
    request["json"] |= TOOL_RESULTS[dialect]
    assert PROSE in drill.client.request(**request).text


def expected(client, fault, tool):
    return (
        "tool_use" if tool and fault == "none" else DIALECTS[client.dialect].outcomes[Fault(fault)]
    )


def library_cases():
    finished = ("none", "token-limit", "refusal", "empty", "bad-arguments", "quiet-error")
    for client in FURTHER:
        for tool in (False, True) if takes_tools(client.dialect) else (False,):
            cases = [(fault, streamed) for fault in finished for streamed in (True, False)]
            for fault, streamed in [*cases, ("cut", True), ("error-event", True)]:
                raises = (client.package, fault) in RAISED or (
                    (str(client), fault, streamed)
                    == ("Python-anthropic-anthropic-bedrock", "quiet-error", True)
                )
                if not raises:
                    yield client, fault, streamed, tool


@pytest.mark.parametrize(("client", "fault", "streamed", "tool"), list(library_cases()), ids=str)
def test_the_library_judges_an_sdks_objects(drill, client, fault, streamed, tool):
    with reply_to(call(drill, client, streamed, tool, fault=fault)) as reply:
        report = audit_stream(reply, DIALECTS[client.dialect].audited_as)
    outcome = expected(client, fault, tool)
    if (client.dialect, fault, streamed) == ("anthropic-vertex", "quiet-error", True):
        outcome = "transport_closed"  # the SDK drops an event that has no name
    assert report.outcome == outcome, report
    if fault == "none":
        assert not report.diagnostics
        assert report.stop_reason
    if fault == "none" and not tool and (client.dialect, streamed) != ("openai-completions", True):
        assert report.usage.output_tokens == 24


@every_client
def test_ensure_whole_raises_where_the_sdk_does_not(drill, client):
    dialect, seen = DIALECTS[client.dialect].audited_as, []
    with reply_to(call(drill, client)) as stream:
        sound = list(stream)
    assert list(ensure_whole(sound, dialect)) == sound
    with (
        reply_to(call(drill, client, fault="cut")) as stream,
        pytest.raises(BrokenStreamError, match="transport_closed"),
    ):
        seen.extend(ensure_whole(stream, dialect))
    assert 0 < len(seen) < len(sound)
