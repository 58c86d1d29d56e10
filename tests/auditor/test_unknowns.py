"""A stream is broken only on proof, and nothing that we don't know is proof."""

from random import Random

import pytest

from lastword_auditor.unknowns import MAX_STEPS
from tests.auditor.formats import COHERE, CONVERSE, INTERACTIONS, OLLAMA
from tests.auditor.growth import EVERY, NEW, grown
from tests.auditor.streams import CHAT, CUT_ARGUMENTS, MESSAGES, RESPONSES, judge, pushed, verdict

UNKNOWN = {"type": NEW}
SPEAKERS = {form.name: form for form in reversed(EVERY)}


@pytest.mark.parametrize("form", EVERY, ids=repr)
def test_nothing_new_breaks_a_healthy_stream(form):
    for seed in range(300):
        events, outcome = grown(form, Random(seed))
        report = form.fed(form.frames(events))
        assert report.outcome == outcome, (seed, report.diagnostics, events)


@pytest.mark.parametrize("form", EVERY, ids=repr)
def test_nothing_new_hides_a_cut(form):
    whole = form.stream()
    for seed in range(100):
        events, _ = grown(form, Random(seed))
        is_last = (form.fed(form.frames(events[:n])).terminal_event for n in range(len(events) + 1))
        last = next(n for n, found in enumerate(is_last) if found)
        assert last >= len(whole)
        assert form.fed(form.frames(events[: last - 1])).outcome == "transport_closed", seed


def test_the_finding_is_still_counted_and_strict_still_rejects_it():
    start, stop = MESSAGES.block(UNKNOWN, index=1)
    events = MESSAGES.around(*MESSAGES.text(), start, stop, stop)
    assert verdict(MESSAGES, events) == "completed duplicate_done?"
    assert verdict(MESSAGES, events, strict=True) == "invalid duplicate_done"
    assert verdict(MESSAGES, events, fail_on=["duplicate_done"]) == "invalid duplicate_done"


@pytest.mark.parametrize(
    ("name", "closer"),
    [
        ("anthropic-messages", -3),
        ("gemini-interactions", -2),
        ("cohere-chat", -2),
        ("bedrock-converse", -2),
        ("openai-responses", -3),
    ],
)
def test_a_closing_event_with_a_new_field_may_explain_half_a_call(name, closer):
    form = SPEAKERS[name]

    def outcome(at, field, *others):
        events = form.stream(form.words.tool, CUT_ARGUMENTS)
        for event in (events[each] for each in (at, *others)):
            (next(iter(event.values())) if form is CONVERSE else event)[field] = True
        return form.fed(form.frames(events)).outcome

    assert outcome(closer, "superseded") == "tool_use"
    assert outcome(closer - 1, "superseded") == outcome(-1, "superseded") == "invalid"
    assert outcome(closer, "gateway_id", 0) == "invalid"
    assert outcome(closer, "p" if form is CONVERSE else "usage") == "invalid"


@pytest.mark.parametrize("is_closed", [True, False])
def test_a_known_block_in_an_unknown_ones_place_is_held_to_every_rule(is_closed):
    unknown = MESSAGES.block(UNKNOWN)[: 1 + is_closed]

    def judged(*call):
        return verdict(MESSAGES, MESSAGES.around(*unknown, *call, reason="tool_use"))

    assert judged(*MESSAGES.call()) == "tool_use duplicate_start?"
    assert judged(*MESSAGES.call(CUT_ARGUMENTS)) == (
        "invalid duplicate_start? invalid_tool_arguments"
    )


def test_an_unknown_delta_excuses_nothing_else_about_a_known_block():
    start, delta, _ = MESSAGES.text()
    events = MESSAGES.around(start, delta | {"delta": UNKNOWN | {"text": {}}}, delta)
    assert verdict(MESSAGES, events) == "invalid open_unit_at_terminal"


def test_an_unknown_part_excuses_nothing_about_its_item():
    added, *inside, done = RESPONSES.message()
    part = RESPONSES.event("content_part.done", output_index=0, content_index=1, part=UNKNOWN)
    assert judge(RESPONSES, RESPONSES.around(added, *inside, part, part, done)).successful
    assert not judge(RESPONSES, RESPONSES.around(added, *inside, part, done, done)).successful


def test_an_unknown_item_can_use_a_field_in_its_own_way():
    item = UNKNOWN | {"id": 7, "content": 7}
    whole = RESPONSES.whole()
    whole["output"].append(item)
    assert verdict(RESPONSES, whole) == "completed"
    assert verdict(RESPONSES, [*RESPONSES.stream()[:-1], RESPONSES.end(**whole)]) == "completed"
    whole["output"][-1] = item | {"type": "message"}
    assert not judge(RESPONSES, [*RESPONSES.stream()[:-1], RESPONSES.end(**whole)]).successful


def test_the_search_for_such_items_is_bounded():
    for size, outcome in ((MAX_STEPS // 2, "completed"), (MAX_STEPS, "transport_closed")):
        end = RESPONSES.end(output=[UNKNOWN | {"id": 7}] * size)
        assert pushed(RESPONSES, [*RESPONSES.stream()[:-1], end]).outcome == outcome


def test_a_tool_stop_is_believed_where_something_unknown_may_be_the_call():
    blocks = MESSAGES.around(*MESSAGES.call("print(7", kind=NEW), reason="tool_use")
    assert verdict(MESSAGES, blocks) == "tool_use missing_tool_call?"
    for call in (UNKNOWN, UNKNOWN | {"function": {"name": "f", "arguments": "print(7"}}):
        chunks = [CHAT.chunk(tool_calls=[call]), CHAT.chunk("tool_calls")]
        assert judge(CHAT, chunks).outcome == "tool_use"
    ran_itself = [CHAT.chunk(tool_calls=[UNKNOWN]), CHAT.chunk(content="Nine."), CHAT.chunk("stop")]
    assert verdict(CHAT, ran_itself) == "completed"

    converse, line, cohere = CONVERSE.whole("tool_use"), OLLAMA.whole(), COHERE.whole("TOOL_CALL")
    converse["output"]["message"]["content"].append({NEW: {}})
    line["message"]["tool_calls"] = [UNKNOWN]
    cohere["message"]["tool_calls"] = [UNKNOWN | {"function": {"arguments": "print(7"}}]
    interaction = INTERACTIONS.whole("requires_action")
    interaction["steps"].append(UNKNOWN)
    wholes = {CONVERSE: converse, OLLAMA: line, COHERE: cohere, INTERACTIONS: interaction}
    assert {form.judge(whole).outcome for form, whole in wholes.items()} == {"tool_use"}


def test_a_withdrawn_block_is_no_part_of_the_answer():
    *half, stop = MESSAGES.call(CUT_ARGUMENTS)
    rest = [*MESSAGES.block({"type": "fallback"}), *MESSAGES.text(index=1)]

    def judged(is_withdrawn):
        events = MESSAGES.around(*half, stop | {"incomplete": is_withdrawn}, *rest)
        return verdict(MESSAGES, events)

    assert judged(True) == "completed"
    assert judged(False) == "invalid duplicate_start invalid_tool_arguments?"
