"""However a reply is cut and chunked, the client gets whole events, and no false ending."""

import json
import random
import re
from codecs import BOM_UTF8
from itertools import accumulate, pairwise

import pytest

from lastword.net.budget import MemoryBudget
from lastword.relay.delivery.held import PIECE_BYTES, Held
from lastword.upstream.tap import Tap
from lastword_auditor import FinishCause
from lastword_auditor.audit import Audit
from lastword_auditor.dialects import DIALECTS
from lastword_auditor.options import Options
from lastword_auditor.report import ANSWERS
from lastword_auditor.whole_events import WholeEvents

DONE = ["data: [DONE]"]
LINE_ENDS = ["\n", "\r\n", "\r"]


def data(value):
    return [f"data: {json.dumps(value, ensure_ascii=False)}"]


def chat(finish=None, **delta):
    return data({"choices": [{"index": 0, "delta": delta, "finish_reason": finish}]})


def named(kind, **fields):
    return [f"event: {kind}", *data({"type": kind, **fields})]


def gemini(text, **fields):
    return {"candidates": [{"content": {"parts": [{"text": text}]}, **fields}]}


WORD = chat(content="é\u2028ok")
HALF_A_CALL = chat(
    tool_calls=[{"index": 0, "id": "c", "function": {"name": "f", "arguments": '{"a'}}]
)
OPENING = [
    named("message_start", message={"model": "m"}),
    named("content_block_start", index=0, content_block={"type": "text", "text": ""}),
    named("content_block_delta", index=0, delta={"type": "text_delta", "text": "Hi"}),
]
CLOSING = [named("message_delta", delta={"stop_reason": "end_turn"}), named("message_stop")]
CREATED = named("response.created", response={"status": "in_progress"})
COMPLETED = named("response.completed", response={"status": "completed", "output": []})
FAILED = named("response.failed", response={"status": "failed", "error": {"code": "x"}})

# The dialect, the events that may go out, and those that never may.
STREAMS = {
    "chat": ("openai-chat", [WORD, WORD, chat("stop"), DONE], []),
    "messages": (
        "anthropic-messages",
        [*OPENING, named("ping"), named("content_block_stop", index=0), *CLOSING],
        [],
    ),
    "responses": ("openai-responses", [CREATED, COMPLETED], []),
    "gemini": ("gemini", [data(gemini("a")), data(gemini("b", finishReason="STOP"))], []),
    "done-alone": ("openai-chat", [WORD], [DONE]),
    "swallowed-error": ("openai-chat", [WORD, chat("error")], [DONE]),
    "failed": ("openai-responses", [CREATED, FAILED], [DONE]),
    "garbage": ("openai-chat", [WORD], [['data: {"cho'], WORD, chat("stop"), DONE]),
    "half-a-call": ("openai-chat", [HALF_A_CALL], [chat("tool_calls"), DONE]),
    "open-block": ("anthropic-messages", [*OPENING, CLOSING[0]], [CLOSING[1]]),
}


class Relayed:
    def __init__(self, dialect, **options):
        self.tap = Tap(Audit(DIALECTS[dialect], Options(**options)))
        self.events = WholeEvents(self.tap.audit)
        self.given = b""

    def feed(self, chunk):
        self.given += self.events.take(chunk, self.tap.hear(chunk))
        assert self.events.given == len(self.given)

    def end(self):
        """All that the client got, or None where the reply is to end in an error."""
        if self.tap.finish(FinishCause.ITERATOR_END, 200).outcome in ANSWERS:
            return self.given + self.events.rest(self.tap.last_event)
        return None


def encoded(lines, line_end="\n"):
    return line_end.join([*lines, "", ""]).encode()


def in_chunks(body, rng):
    count = min(len(body), rng.choice([0, 1, 5, 40, len(body)]))
    cuts = sorted({0, len(body), *rng.sample(range(len(body)), count)})
    return [body[start:end] for start, end in pairwise(cuts)]


def blocks(body):
    """As a browser cuts a stream. The last one is what no blank line has closed."""
    text = body.removeprefix(BOM_UTF8).replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    kept = re.sub(rb"(?m)^:.*\n?", b"", text)
    return [block.lstrip(b"\n") for block in kept.split(b"\n\n")]


def events_in(body):
    *whole, unclosed = blocks(body)
    assert unclosed == b"", "half an event"
    return [block.decode().split("\n") for block in whole if block]


def test_a_last_word_that_only_stray_text_follows_reaches_the_client():
    relayed, body = Relayed("openai-chat"), encoded(WORD) + encoded(chat("stop"))[:-1] + b"junk"
    relayed.feed(body)
    assert relayed.end() == body + b"\n\n"


@pytest.mark.parametrize("line_end", LINE_ENDS, ids=repr)
@pytest.mark.parametrize("name", STREAMS)
def test_any_cut_in_any_chunks(name, line_end):
    dialect, allowed, forbidden = STREAMS[name]
    rng = random.Random(name + line_end)
    for _ in range(60):
        pieces = [rng.choice([b"", BOM_UTF8])]
        for lines in allowed + forbidden:
            pieces += [encoded([": hm"], line_end)] * rng.randrange(2)
            pieces.append(encoded(lines, line_end))
        whole = b"".join(pieces)
        near_a_boundary = rng.choice(list(accumulate(map(len, pieces)))) - rng.randrange(5)
        cut = rng.choice([len(whole), rng.randrange(len(whole)), max(0, near_a_boundary)])

        relayed, received = Relayed(dialect), b""
        for chunk in in_chunks(whole[:cut], rng):
            relayed.feed(chunk)
            received += chunk
            assert received.startswith(relayed.given)
            got = events_in(relayed.given)
            assert got == allowed[: len(got)]
            if not forbidden and len(received) >= len(BOM_UTF8):  # and none has had to wait
                assert len(got) == len([block for block in blocks(received)[:-1] if block])

        final = relayed.end()
        if forbidden:
            assert final is None
        elif cut == len(whole):
            assert final == whole
        elif final is not None:
            if re.search(rb'(\[DONE\]|"message_stop"\})[\r\n]*\Z', final):  # it is left as it came
                assert final == received
                final += b"\n\n"
            got = events_in(final)
            assert got == allowed[: len(got)] and got[-1] in (allowed[-1], chat("stop"))


def test_what_was_doubted_goes_out_once_a_token_limit_explains_it():
    doubted = encoded(['data: {"cho']) + encoded(WORD)
    relayed = Relayed("openai-chat")
    relayed.feed(encoded(WORD) + doubted)
    assert relayed.given == encoded(WORD)
    relayed.feed(encoded(chat("length"))[:-1])
    assert relayed.end() == encoded(WORD) + doubted + encoded(chat("length"))


def test_a_json_array_is_cut_after_an_object_and_always_closed():
    objects = [gemini("a]}"), gemini("b", finishReason="STOP"), {"usageMetadata": {"a": 1}}]
    whole = json.dumps(objects, indent=1).encode()
    rng = random.Random(1)
    for cut in range(len(whole) + 1):
        relayed = Relayed("gemini")
        for chunk in in_chunks(whole[:cut], rng):
            relayed.feed(chunk)
        got = json.loads(relayed.given + b"]") if relayed.given else []
        assert got == objects[: len(got)]
        final = relayed.end()
        assert (final and json.loads(final)) == (got if len(got) > 1 else None)
    assert final == whole


def test_nothing_waits_once_an_event_was_too_large_to_audit():
    large = encoded(chat(content="x" * 900))
    whole = large + encoded(WORD) + large + large + encoded(chat("stop"))
    rng = random.Random(2)
    for _ in range(100):
        relayed, received = Relayed("openai-chat", max_event_bytes=300), b""
        for chunk in in_chunks(whole, rng):
            relayed.feed(chunk)
            received += chunk
            assert relayed.given == (received if relayed.tap.audit.blind else b"")


def test_a_large_event_does_not_let_done_follow_a_failure():
    passed = [encoded(chat(content="x" * 900)), encoded(chat("error"))]
    relayed = Relayed("openai-chat", max_event_bytes=300)
    for chunk in [*passed, encoded(DONE)]:
        relayed.feed(chunk)
    assert relayed.given == b"".join(passed)


def test_held_bytes_come_back_in_order_and_in_bounded_pieces():
    rng = random.Random(3)
    chunks = [rng.randbytes(rng.choice([0, 1, 700, 5 * PIECE_BYTES])) for _ in range(40)]
    held = Held(MemoryBudget(0), 0)
    for chunk in chunks:
        held.add(chunk)
    pieces = held.take_all()
    assert b"".join(pieces) == b"".join(chunks)
    assert max(map(len, pieces)) < 2 * PIECE_BYTES


def test_each_cap_is_exact_and_budget_is_given_back_once():
    budget = MemoryBudget(15)
    first, second = Held(budget, 10), Held(budget, 10)
    assert (first.book(10), second.book(5)) == (None, None)
    assert (second.book(1), first.book(1)) == ("max_hold_total_bytes", "max_hold_bytes")
    for held in (first, second, first):
        held.release()
    assert budget.free == 15
