"""Replies that the auditor may pass, and that an agent must still refuse or take whole."""

import json

import pytest

from lastword_harness.content.messages import text_of
from tests.auditor import streams
from tests.auditor.streams import CHAT, GEMINI, MESSAGES, RESPONSES, frame
from tests.harness.odd_replies import (
    BLOCK,
    CALL_A,
    CALL_B,
    FINISHED,
    STOP,
    SUMMARY,
    TOOLS,
    USE,
    A,
    B,
    gemini_call,
    saying,
)
from tests.harness.replies import read

UNREADABLE = {
    "a message that differs from the deltas": (
        CHAT,
        [CHAT.chunk(content="Bye"), {"choices": [{**SUMMARY, "finish_reason": "stop"}]}],
        "differs",
    ),
    "text in the part of a call": (
        GEMINI,
        [GEMINI.chunk({"text": "Hi"} | gemini_call("a", A)), FINISHED],
        "both",
    ),
    "two answers": (
        CHAT,
        [CHAT.chunk("stop", content="Yes"), CHAT.chunk("stop", 1, content="No")],
        "several",
    ),
    "two candidates that each refund": (
        GEMINI,
        [
            GEMINI.chunk(gemini_call(call_id, A), finish="STOP", index=index)
            for index, call_id in enumerate("ab")
        ],
        "several",
    ),
    "an image": (
        CHAT,
        [CHAT.chunk(images=[{"image_url": {"url": "u"}}]), STOP],
        "images",
    ),
    "speech": (CHAT, [CHAT.chunk(audio={"transcript": "Hi"}), STOP], "audio"),
    "a part of another kind": (
        CHAT,
        [CHAT.chunk(content=[{"type": "image_url"}]), STOP],
        "kind of content",
    ),
    "a second name for a call": (
        CHAT,
        [CHAT.call("{}", "f"), CHAT.call("", "g"), TOOLS],
        "two names",
    ),
    "a second object of arguments": (CHAT, [CHAT.call(A, "f"), CHAT.call(B), TOOLS], "two sets"),
    "arguments that a number spoils": (
        CHAT,
        [CHAT.call("{}", "f"), CHAT.call(7), TOOLS],
        "invalid",
    ),
    "a summary with other arguments": (
        RESPONSES,
        [RESPONSES.created, *RESPONSES.item(CALL_A), RESPONSES.end(output=[CALL_B])],
        "two sets",
    ),
    "arguments in a text block": (
        MESSAGES,
        MESSAGES.around(*BLOCK[:2], USE[1], BLOCK[2]),
        "not for a call's arguments",
    ),
    "arguments with no call": (
        GEMINI,
        [GEMINI.chunk({"text": "Hi"}, {"functionCall": {"args": A}}), FINISHED],
        "no name",
    ),
    "arguments that overwrite a call's": (
        GEMINI,
        [GEMINI.chunk(gemini_call("a", A), {"functionCall": {"args": B}}), FINISHED],
        "two sets",
    ),
}


def refused(dialect, reply, **options):
    body = b"".join(map(frame, reply)) if isinstance(reply, list) else reply
    reply, _ = read(dialect.name, body, choices=1, **options)
    assert (reply.outcome, reply.parts) == ("invalid", ())
    return reply.failure.message


@pytest.mark.parametrize(("dialect", "reply", "words"), UNREADABLE.values(), ids=UNREADABLE)
def test_a_reply_that_cannot_be_taken_whole_is_invalid(dialect, reply, words):
    assert words in refused(dialect, reply)


@pytest.mark.parametrize("dialect", streams.DIALECTS)
@pytest.mark.parametrize("piece", [4, 0, True, False, [4], {"text": "4"}, {"a": 4}])
def test_an_odd_token_is_kept_or_fails_the_reply(dialect, piece):
    reply, _ = read(dialect.name, saying(dialect, ["$", piece, "!"]), choices=1)
    kept = f"${json.dumps(piece)}!" if isinstance(piece, int) else "$4!"
    assert (reply.outcome, text_of(reply.parts)) in [("completed", kept), ("invalid", "")]


@pytest.mark.parametrize("lost", [b'data: {"choices": [\n\n', {"choices": [{"delta": "i"}]}])
def test_an_event_that_is_tolerated_but_not_read_fails_the_reply(lost):
    events = [CHAT.chunk(content="H"), lost, STOP]
    assert "an event" in refused(CHAT, events, tolerate=["invalid_event"])


def test_a_delta_with_no_type_fails_the_reply():
    events = MESSAGES.around(BLOCK[0], BLOCK[1], BLOCK[1] | {"type": None}, BLOCK[2])
    assert "an event" in refused(MESSAGES, events)
