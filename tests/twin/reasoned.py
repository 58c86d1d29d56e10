"""A reasoning model's reply: reasoning, then a line of text and a call, or else the answer.

The reasoning is signed, except in chat. Every id and signature names its attempt, as the line does.
"""

import base64
from dataclasses import replace
from typing import NamedTuple

from lastword.drill.answers import PROSE, Answer, compose
from lastword.drill.dialects.base import DrillDialect, Json
from lastword.drill.faults import Fault
from lastword.drill.orders import Order
from lastword.drill.scripts import Script, write_script
from tests.twin.troubles import PING_SECONDS, SILENCE, Part, Trouble

THOUGHTS = [f"Step {number} is to think it over. " for number in range(12)]
Events = dict[Part, list[Json]]


class Reply(NamedTuple):
    script: Script
    marks: list[str]  # what its client must send back, to go on from it


def reasoned(dialect: DrillDialect, trouble: Trouble) -> Reply:
    call = compose(Fault.NONE, 0, dialect.tool) if dialect.tool else None
    line = f"I will look, says {dialect.id}." if call else PROSE
    text = Answer([line[at : at + 8] for at in range(0, len(line), 8)], "stop")
    events, marks = WRITERS[dialect.audited_as](dialect, text, call)
    numbers = iter(range(sum(map(len, events.values()))))
    frames = {part: [dialect.frame(e, next(numbers)) for e in events[part]] for part in events}
    frames[Part.END][-1] += dialect.trailer(call or text)
    if call and len(frames[Part.CALL]) == 1:  # Gemini's is one event, so it breaks only in that
        head, name, rest = frames[Part.CALL][0].partition(b'"args":')
        arguments, end, tail = rest.partition(b"}")
        frames[Part.CALL] = [head + name, *(bytes([byte]) for byte in arguments), end + tail]

    timed = []
    for part, some in frames.items():
        is_hit = part is trouble.part
        is_cut = is_hit and trouble.fault is Fault.CUT
        sent = some[: round(len(some) * trouble.share)] if is_cut else some
        pause = SILENCE / len(some) if is_hit and trouble.is_slow else 0
        steps = [(pause, frame) for frame in sent]
        if is_hit and not is_cut:
            ping = PING_SECONDS, dialect.ping * trouble.is_padded
            steps[1:1] = [ping] * round(trouble.lull / PING_SECONDS)
        timed += steps
        if is_cut:
            break
    waits, chunks = zip(*timed, strict=True)
    script = replace(write_script(dialect, Order())[0], chunks=chunks, waits=waits)
    return Reply(script, [line, *marks])


def signature(dialect: DrillDialect) -> str:
    return base64.b64encode(f"signed by {dialect.id}".ljust(90).encode()).decode()


def _deltas(dialect: DrillDialect, answer: Answer) -> list[Json]:
    return [dialect.delta(answer, piece) for piece in answer.pieces]


def _chat(dialect: DrillDialect, text: Answer, call: Answer | None) -> tuple[Events, list[str]]:
    def thought(piece: str) -> Json:
        chunk = dialect.delta(text, "")
        chunk["choices"][0]["delta"] = {"reasoning_content": piece}
        return chunk

    events = {
        Part.START: dialect.opening(text),
        Part.REASONING: [*map(thought, THOUGHTS)],
        Part.TEXT: _deltas(dialect, text),
        Part.CALL: dialect.opening(call) + _deltas(dialect, call) if call else [],
        Part.END: dialect.closing(call or text),
    }
    return events, [f"call_{dialect.id}"]


def _messages(dialect: DrillDialect, text: Answer, call: Answer | None) -> tuple[Events, list[str]]:
    def block(answer: Answer, index: int) -> list[Json]:
        inner = [dialect.opening(answer)[1], *_deltas(dialect, answer), dialect.closing(answer)[0]]
        return [event | {"index": index} for event in inner]

    empty = {"type": "thinking", "thinking": "", "signature": ""}
    deltas = [{"type": "thinking_delta", "thinking": piece} for piece in THOUGHTS]
    deltas.append({"type": "signature_delta", "signature": signature(dialect)})
    events = {
        Part.START: dialect.opening(text)[:1],
        Part.REASONING: [
            {"type": "content_block_start", "index": 0, "content_block": empty},
            *({"type": "content_block_delta", "index": 0, "delta": delta} for delta in deltas),
            {"type": "content_block_stop", "index": 0},
        ],
        Part.TEXT: block(text, 1),
        Part.CALL: block(call, 2) if call else [],
        Part.END: dialect.closing(call or text)[1:],
    }
    return events, [f'"{"".join(THOUGHTS)}"', signature(dialect), f"toolu_{dialect.id}"]


def _responses(
    dialect: DrillDialect, text: Answer, call: Answer | None
) -> tuple[Events, list[str]]:
    def item(answer: Answer, index: int) -> list[Json]:
        inner = dialect.opening(answer)[2:] + _deltas(dialect, answer) + dialect.closing(answer)
        return [event | {"output_index": index} for event in inner[:-1]]

    def summary(kind: str, **fields: object) -> Json:
        place = {"item_id": begun["id"], "output_index": 0, "summary_index": 0}
        return {"type": f"response.reasoning_summary_{kind}", **place, **fields}

    begun = {"id": f"rs_{dialect.id}", "type": "reasoning", "summary": []}
    part = {"type": "summary_text", "text": "".join(THOUGHTS)}
    done = begun | {"summary": [part], "encrypted_content": f"gAAAA{dialect.id}A"}
    events = {
        Part.START: dialect.opening(text)[:2],
        Part.REASONING: [
            {"type": "response.output_item.added", "output_index": 0, "item": begun},
            summary("part.added", part=part | {"text": ""}),
            *(summary("text.delta", delta=piece) for piece in THOUGHTS),
            summary("text.done", text=part["text"]),
            summary("part.done", part=part),
            {"type": "response.output_item.done", "output_index": 0, "item": done},
        ],
        Part.TEXT: item(text, 1),
        Part.CALL: item(call, 2) if call else [],
    }
    last = dialect.closing(text)[-1]
    last["response"]["output"] = [some[-1]["item"] for some in [*events.values()][1:] if some]
    return events | {Part.END: [last]}, [done["encrypted_content"], f"call_{dialect.id}"]


def _gemini(dialect: DrillDialect, text: Answer, call: Answer | None) -> tuple[Events, list[str]]:
    def marked(event: Json, **fields: object) -> Json:
        event["candidates"][0]["content"]["parts"][0] |= fields
        return event

    signed = {"thoughtSignature": signature(dialect)}
    events = {
        Part.REASONING: [marked(dialect.delta(text, piece), thought=True) for piece in THOUGHTS],
        Part.TEXT: _deltas(dialect, text),
        Part.CALL: [marked(dialect.opening(call)[0], **signed)] if call else [],
        Part.END: [marked(dialect.closing(text)[0], **({} if call else signed))],
    }
    return events, [signature(dialect)]


WRITERS = {
    "openai-chat": _chat,
    "anthropic-messages": _messages,
    "openai-responses": _responses,
    "gemini": _gemini,
}
