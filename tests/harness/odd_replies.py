"""Events to build odd replies from."""

import json

from tests.auditor.streams import CHAT, GEMINI, MESSAGES, RESPONSES

A, B = {"order": "A-17"}, {"order": "B-2"}
STOP, TOOLS = CHAT.chunk("stop"), CHAT.chunk("tool_calls")
FINISHED = GEMINI.chunk(finish="STOP")


def chat_call(call_id, given, index=0):
    arguments = given if isinstance(given, str) else json.dumps(given)
    return {"index": index, "id": call_id, "function": {"name": "f", "arguments": arguments}}


def function_call(call_id, given):
    return {
        "type": "function_call",
        "call_id": call_id,
        "name": "f",
        "arguments": json.dumps(given),
    }


def gemini_call(call_id, given):
    return {"functionCall": {"id": call_id, "name": "f", "args": given}, "thoughtSignature": "c2ln"}


def saying(dialect, pieces):
    deltas = [RESPONSES.event("output_text.delta", delta=piece) for piece in pieces]
    part = [RESPONSES.event("content_part.added"), *deltas, RESPONSES.event("content_part.done")]
    block = MESSAGES.block({"type": "text", "text": ""}, *({"text": piece} for piece in pieces))
    return {
        CHAT: [*(CHAT.chunk(content=piece) for piece in pieces), STOP],
        RESPONSES: RESPONSES.around(*RESPONSES.item({"type": "message"}, *part)),
        MESSAGES: MESSAGES.around(*block),
        GEMINI: [*(GEMINI.chunk({"text": piece}) for piece in pieces), FINISHED],
    }[dialect]


CALL_A, CALL_B = function_call("a", A), function_call("b", B)
BLOCK, USE = MESSAGES.text("Hi"), MESSAGES.call(json.dumps(A))
SUMMARY = {"message": {"content": "Hi there", "tool_calls": [chat_call("a", A)]}}
