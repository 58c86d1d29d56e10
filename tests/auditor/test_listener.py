"""In every dialect, a call is a kind of event, and a listener hears what the reply says."""

import pytest

from lastword_auditor.wire import DIALECTS, Audit, FinishCause, Kind, Options, parse
from tests.auditor import formats, streams
from tests.auditor.formats import COHERE, COMPLETIONS, CONVERSE, INTERACTIONS, OLLAMA
from tests.auditor.streams import ARGUMENTS, CHAT, GEMINI, MESSAGES, RESPONSES, TEXT, frame
from tests.support import shared

EVERY = [*streams.DIALECTS, *formats.FORMATS]
with_tools = pytest.mark.parametrize("form", [f for f in EVERY if f is not COMPLETIONS], ids=repr)


class Ear:
    def __init__(self, dialect, body, decodes=False):
        self.kinds, self.pieces, self._decodes = [], [], decodes
        audit = Audit(DIALECTS[dialect], Options())
        audit.tell(self)
        judged = [*audit.feed(body), *audit.close()]
        assert self.kinds == [kind for kind, _, _ in judged]
        self.report = audit.finish(FinishCause.ITERATOR_END)

    def decode(self, data):
        return event if self._decodes and isinstance(event := parse(data), dict) else None

    def wants_pieces(self):
        return True

    def hear(self, kind, data, pieces):
        self.kinds.append(kind)
        self.pieces += pieces

    def of(self, kind):
        return [p for p in self.pieces if p.kind == kind and p.stage in ("start", "delta")]

    def said(self, kind):
        return "".join(piece.value for piece in self.of(kind) if isinstance(piece.value, str))


def heard(form, events, decodes=False):
    return Ear(form.name, b"".join(map(getattr(form, "frame", frame), events)), decodes)


@pytest.mark.parametrize("form", EVERY, ids=repr)
def test_text_is_content_and_is_heard_once(form):
    ear = heard(form, form.stream())
    assert (ear.said("text"), ear.said("reasoning"), ear.of("call")) == (TEXT, "", [])
    assert Kind.CONTENT in ear.kinds
    assert Kind.CALL not in ear.kinds


@with_tools
def test_no_event_of_a_call_is_content(form):
    kinds = heard(form, form.stream(arguments=ARGUMENTS)).kinds
    assert Kind.CONTENT not in kinds[kinds.index(Kind.CALL) :]
    assert kinds.count(Kind.CONTENT) == heard(form, form.stream()).kinds.count(Kind.CONTENT)


@with_tools
def test_the_pieces_of_a_call_share_one_identity(form):
    ear = heard(form, form.stream(arguments=ARGUMENTS))
    assert len({piece.unit for piece in ear.of("call")}) == 1
    assert ear.of("call")[0].name == (None if form is COHERE else "f")  # its sample names none
    assert ear.said("call") == ("" if form in (GEMINI, OLLAMA) else ARGUMENTS)  # theirs are objects


def test_parallel_calls_under_one_index_are_told_apart():
    events = [CHAT.call("{", "f", id="a"), CHAT.call("{}", "g", id="b"), CHAT.call("}", id="a")]
    first, second, third = heard(CHAT, events).of("call")
    assert first.unit == third.unit != second.unit
    assert [(piece.call_id, piece.name) for piece in (first, second)] == [("a", "f"), ("b", "g")]


FRAGMENT = {"index": 0, "function": {"name": "f", "arguments": "{}"}}
PART = {"functionCall": {"name": "f"}}
TWO_CHOICES = (
    CHAT.chunk(tool_calls=[FRAGMENT])["choices"] + CHAT.chunk(index=1, content="Hi")["choices"]
)
SEARCH = RESPONSES.item({"type": "web_search_call"}, RESPONSES.event("web_search_call.searching"))
CUSTOM = RESPONSES.event("custom_tool_call_input.delta", delta="ls")
KINDS = {
    "text and a call": (CHAT, [CHAT.chunk(content="Hi", tool_calls=[FRAGMENT])], "CALL"),
    "a call, and another choice's text": (CHAT, [{"choices": TWO_CHOICES}], "CALL"),
    "a call between texts": (GEMINI, [GEMINI.chunk({"text": "A"}, PART, {"text": "B"})], "CALL"),
    "a call with the last word": (GEMINI, [GEMINI.chunk(PART, finish="STOP")], "LAST_WORD"),
    "white space in arguments": (CHAT, [CHAT.call("{", "f"), CHAT.call(" ")], "CALL FILLER"),
    "a custom tool": (RESPONSES, RESPONSES.item({"type": "custom_tool_call"}, CUSTOM), "CALL " * 3),
    "the provider's search": (RESPONSES, SEARCH, "CONTENT " * 3),
    "the provider's tool": (MESSAGES, MESSAGES.call(kind="server_tool_use")[:2], "CONTENT " * 2),
}


@pytest.mark.parametrize(("form", "events", "kinds"), KINDS.values(), ids=KINDS)
def test_the_kind_of_an_event(form, events, kinds):
    assert [kind.name for kind in heard(form, events).kinds] == kinds.split()


SUMMARY = {"type": "thought_summary", "content": {"type": "text", "text": "Hm"}}
THOUGHTS = [
    (CHAT, [CHAT.chunk(reasoning_content="Hm", reasoning="Hm")]),
    (CHAT, [CHAT.chunk(reasoning_details=[{"summary": "Hm"}])]),
    (RESPONSES, [RESPONSES.event("reasoning_summary_text.delta", delta="Hm")]),
    (MESSAGES, MESSAGES.block({"type": "thinking"}, {"thinking": "Hm"}, {"signature": "s"})),
    (GEMINI, [GEMINI.chunk({"text": "Hm", "thought": True})]),
    (CONVERSE, [{"contentBlockDelta": {"delta": {"reasoningContent": {"text": "Hm"}}}}]),
    (OLLAMA, [{"model": "m", "message": {"thinking": "Hm"}, "done": False}]),
    (INTERACTIONS, INTERACTIONS.step(0, {"type": "thought"}, SUMMARY)),
    (COHERE, COHERE.block("content", "content", {"type": "thinking"}, {"thinking": "Hm"})),
]


@pytest.mark.parametrize(("form", "events"), THOUGHTS, ids=range(len(THOUGHTS)))
def test_reasoning_is_told_from_text(form, events):
    ear = heard(form, events)
    assert (ear.said("reasoning"), ear.said("text")) == ("Hm", "")


def test_only_a_listener_that_decodes_gets_the_providers_own_objects():
    events = MESSAGES.call()
    assert heard(MESSAGES, events, decodes=True).pieces[0].native == events[0]["content_block"]
    assert heard(MESSAGES, events).pieces[0].native == {}


def test_no_pieces_are_made_for_a_listener_that_wants_none():
    class Deaf(Ear):
        def wants_pieces(self):
            return False

    ear = Deaf(CHAT.name, streams.sse(CHAT.stream()))
    assert (ear.pieces, ear.report.outcome) == ([], "completed")


@pytest.mark.parametrize("case", [*shared.corpus(), *shared.exchanges()])
def test_a_listener_changes_no_report_and_hears_of_every_call(case):
    audit = Audit(DIALECTS[case.dialect], Options())
    audit.feed(case.body)
    plain, decoding = (Ear(case.dialect, case.body, decodes) for decodes in (False, True))
    assert plain.report == decoding.report == audit.finish(FinishCause.ITERATOR_END)
    assert plain.said("text") == decoding.said("text")
    if plain.report.outcome == "tool_use":
        assert any(piece.kind == "call" for piece in plain.pieces)
