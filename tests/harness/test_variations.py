"""Odd replies of which the auditor and an agent must make the same."""

import pytest

from lastword_harness.content.messages import text_of
from tests.auditor.streams import ARGUMENTS, CHAT, GEMINI, MESSAGES, RESPONSES
from tests.harness.replies import calls, read

PIECES = ('{"n":', 4, 0, "}")


def responses_call():
    item = {"type": "function_call", "call_id": "c", "name": "f", "arguments": '{"n":40}'}
    deltas = (RESPONSES.event("function_call_arguments.delta", delta=piece) for piece in PIECES)
    return RESPONSES.around(*RESPONSES.item(item, *deltas))


def messages_call():
    block = {"type": "tool_use", "id": "c", "name": "f", "input": {}}
    deltas = ({"type": "input_json_delta", "partial_json": piece} for piece in PIECES)
    return MESSAGES.around(*MESSAGES.block(block, *deltas), reason="tool_use")


@pytest.mark.parametrize(
    ("speaker", "events"), [(RESPONSES, responses_call()), (MESSAGES, messages_call())]
)
def test_numeric_tokens_in_arguments(speaker, events):
    reply, _ = read(speaker.name, events)
    assert (reply.outcome, calls(reply)) == ("tool_use", [("c", "f", {"n": 40})])


def test_numeric_tokens_from_gemini():
    parts = ({"text": token} for token in ("$", 4, ".", 0))
    reply, _ = read(GEMINI.name, [GEMINI.chunk(*parts, finish="STOP")])
    assert (reply.outcome, text_of(reply.parts)) == ("completed", "$4.0")


def test_a_stub_of_a_call_beside_the_message():
    whole = CHAT.whole(None, ARGUMENTS)
    stub = {"id": "", "type": "", "function": {"name": "", "arguments": ""}}
    whole["choices"][0]["delta"] = {"content": "", "tool_calls": [stub]}
    reply, _ = read(CHAT.name, whole)
    assert (reply.outcome, calls(reply)) == ("tool_use", [("c1", "f", {"city": "Oslo"})])


@pytest.mark.parametrize(
    "media", [{"images": [{"image_url": {"url": "u"}}]}, {"audio": {"id": "a"}}]
)
def test_text_beside_media_is_the_answer_and_the_media_are_kept(media):
    reply, _ = read(CHAT.name, [CHAT.chunk(content="See", **media), CHAT.chunk("stop")])
    assert (reply.outcome, text_of(reply.parts)) == ("completed", "See")
    assert reply.native["items"] == [{}, media]
