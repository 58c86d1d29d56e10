"""Everything in the official SDKs' types is known. An upgrade that adds to them fails here."""

from typing import Annotated, Literal, get_args, get_origin

import pytest
from anthropic import types as anthropic
from anthropic.types import beta
from google.genai import types as google
from openai.types import responses
from openai.types.chat import chat_completion_chunk
from openai.types.responses.response import IncompleteDetails

from lastword_auditor.wire import DIALECTS
from tests.auditor.streams import CHAT, GEMINI, MESSAGES, RESPONSES, judge, verdict


def members(union):
    if get_origin(union) is Literal:
        return list(get_args(union))
    options = get_args(union)[:1] if get_origin(union) is Annotated else get_args(union)
    found = [member for option in options for member in members(option)] if options else [union]
    return [member for member in found if member is not type(None)]


def values(model, field):
    return members(model.model_fields[field].annotation)


def tags(*unions):
    return sorted({values(model, "type")[0] for union in unions for model in members(union)})


EVENTS = [
    *((RESPONSES, tag) for tag in tags(responses.ResponseStreamEvent)),
    *((MESSAGES, t) for t in tags(anthropic.RawMessageStreamEvent, beta.BetaRawMessageStreamEvent)),
]


@pytest.mark.parametrize(("dialect", "tag"), EVENTS, ids=str)
def test_every_event_type(dialect, tag):
    assert "unknown_event" not in verdict(dialect, [dialect.stream()[0], {"type": tag}])


CLIENT_ITEMS = {
    "function_call",
    "custom_tool_call",
    "computer_call",
    "shell_call",
    "local_shell_call",
    "apply_patch_call",
    "mcp_approval_request",
}


@pytest.mark.parametrize("model", members(responses.ResponseOutputItem), ids=lambda m: m.__name__)
def test_every_output_item(model):
    item = {"type": values(model, "type")[0], "id": "i", "call_id": "c"}
    items = [(item, item["type"] in CLIENT_ITEMS)]
    if "execution" in model.model_fields and item["type"].endswith("_call"):
        items += [(item | {"execution": by}, by == "client") for by in values(model, "execution")]
    for item, is_clients in items:
        events = RESPONSES.around(*RESPONSES.item(item), *RESPONSES.message(index=1))
        assert verdict(RESPONSES, events) == ("tool_use" if is_clients else "completed")


@pytest.mark.parametrize("tag", tags(anthropic.ContentBlock, beta.BetaContentBlock))
def test_every_content_block(tag):
    deltas = [{"type": delta} for delta in tags(beta.BetaRawContentBlockDelta)]
    events = MESSAGES.around(*MESSAGES.block({"type": tag}, *deltas), *MESSAGES.text(index=1))
    assert verdict(MESSAGES, events) == ("tool_use" if tag == "tool_use" else "completed")


REASONS = [
    *((CHAT, reason) for reason in values(chat_completion_chunk.Choice, "finish_reason")),
    *((RESPONSES, reason) for reason in values(IncompleteDetails, "reason")),
    *((MESSAGES, r) for r in sorted({*members(anthropic.StopReason | beta.BetaStopReason)})),
    *((GEMINI, r.value) for r in google.FinishReason if "UNSPECIFIED" not in r.value),
]
GOOD = {"stop", "STOP", "end_turn", "stop_sequence", "pause_turn", "compaction"}
GOOD |= {"tool_calls", "function_call", "tool_use"}


@pytest.mark.parametrize(("dialect", "reason"), REASONS, ids=str)
def test_every_stop_reason(dialect, reason):
    report = judge(dialect, dialect.stream(reason, "{}"))
    assert (report.successful, report.stop_reason) == (reason in GOOD, reason)
    assert report.diagnostics == ()


@pytest.mark.parametrize(
    "reason", [r for r in google.BlockedReason if "UNSPECIFIED" not in r.value]
)
def test_every_block_reason(reason):
    assert verdict(GEMINI, [{"promptFeedback": {"blockReason": reason.value}}]) == "refusal"


@pytest.mark.parametrize(
    ("dialect", "union"),
    [
        (MESSAGES, beta.BetaContentBlock),
        (MESSAGES, beta.BetaRawContentBlockDelta),
        (RESPONSES, responses.ResponseOutputItem),
    ],
    ids=["blocks", "deltas", "items"],
)
def test_no_type_of_the_sdks_gets_the_benefit_of_the_doubt(dialect, union):
    assert set(tags(union)) <= DIALECTS[dialect.name].tracker.known_types
