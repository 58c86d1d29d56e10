"""Two attempts that differ, the first cut anywhere. The client gets one answer, or an error."""

import json
import random
from dataclasses import replace
from itertools import accumulate

import pytest

from tests.rescue.reading import Read
from tests.rescue.rig import Body, relay
from tests.rescue.streams import FORMS, PROMPT_TOKENS, Answer

WORDS = ("The", " cat", " sat", "ch", "el", " on", " ", "a", " mat", ".", "\n\n", "é😀", " end ")
PAIRS, ROUNDS = 16, 300


def some(rng, most):
    return ("So", *rng.choices(WORDS, k=rng.randint(0, most)))


def recut(rng, words):
    """The same text, in other deltas."""
    text = "".join(words)
    ends = sorted({*rng.choices(range(1, len(text) + 1), k=len(words)), len(text)}) if text else []
    return tuple(text[start:end] for start, end in zip([0, *ends], ends, strict=False))


def pair(rng, form):
    only_text = form is FORMS["completions"]
    calls = 0 if only_text else rng.choice([0, 0, 1, 2])
    words = some(rng, 5) if not calls or rng.random() < 0.7 else ()
    if calls and words and rng.random() < 0.4:
        words = (words[0], " long" * 90, *words[1:])
    thoughts = () if only_text or rng.random() < 0.6 else some(rng, 3)
    first = Answer("A", thoughts, rng.random() < 0.4, words, calls)

    def varied(old):
        at = rng.randint(0, len(old))
        return rng.choice(
            [old, recut(rng, old), recut(rng, old), old[:at] + some(rng, 2), old[:at]]
        )

    words = varied(words) or (() if calls else ("No",))
    is_signed = first.is_signed != (rng.random() < 0.2)
    return first, Answer("B", () if only_text else varied(thoughts), is_signed, words, calls)


def cuts(rng, events):
    """Before, inside and just short of the end of each event: no other cut differs from these."""
    for start, event in zip(accumulate(map(len, events), initial=0), events, strict=False):
        yield from {start, start + rng.randrange(len(event)), start + len(event) - 1}


def reply(rng, form, events, cut=None):
    body = b"".join(events)[:cut]
    ends = rng.choice([accumulate(map(len, events)), rng.choices(range(len(body) + 1), k=4), ()])
    ends = [*sorted(ends), None]
    chunks = [body[start:end] for start, end in zip([0, *ends], ends, strict=False)]
    is_reset = cut is not None and rng.random() < 0.5
    return Body(*chunks, is_reset=is_reset, media_type=form.media_type)


def assert_sound(read):
    assert read.report.successful and not read.report.diagnostics, read.report
    assert len(read.tags("reply")) <= 1 and len(read.tags("msg")) <= 1
    assert read.copies <= {read.text}


def assert_error(got, read):
    assert b"Lastword" in got.body and not got.is_whole
    assert not read.report.successful


@pytest.mark.parametrize("name", FORMS)
async def test_the_client_gets_one_attempts_answer_or_an_error(name):
    form, rng, methods = FORMS[name], random.Random(name), set()
    async with relay() as lastword:
        for _ in range(PAIRS):
            first, second = pair(rng, form)
            asked = form.request(
                tools=first.calls or rng.random() < 0.2,
                repeatable=rng.random() < 0.7,
                store=rng.random() < 0.15,
            )
            events, others = form.write(first), form.write(second)
            for cut in cuts(rng, events):
                replies = reply(rng, form, events, cut), reply(rng, form, others)
                got = await lastword.ask(form.path, asked, *replies)
                read = Read(form.path, asked, got.body)
                if not got.record.outcome.value.startswith(("completed", "tool_use")):
                    assert_error(got, read)
                    assert read.tags("reply", "msg", "sig", "call", "args") <= {"A"}
                    assert first.text.startswith(read.text)
                    methods.add("refused")
                    continue
                assert got.is_whole
                assert_sound(read)
                last = first if len(lastword.requests) == 1 else second
                whole = Read(form.path, asked, b"".join(form.write(last)))
                assert (read.text, read.said["call"]) == (last.text, whole.said["call"])
                assert read.tags("sig", "rs", "call", "fc", "args") == whole.tags(
                    "sig", "rs", "call", "fc", "args"
                )
                if read.tags("sig") or not form.has_free_reasoning:
                    assert read.thought == whole.thought
                assert last.thought in read.thought
                if asked["store"] and name in ("responses", "interactions"):
                    assert read.tags("reply", "msg") == {last.tag}
                methods.add(got.record.attempts[-1].rescue)
    assert methods >= {"retry", "refused"}


@pytest.mark.parametrize("name", FORMS)
async def test_the_same_answer_in_other_deltas_is_always_rescued_if_it_is_repeatable(name):
    form, rng, methods = FORMS[name], random.Random(name), set()
    async with relay() as lastword:
        for _ in range(PAIRS // 2):
            first = replace(pair(rng, form)[0], is_signed=False)
            first = first if form.has_free_reasoning else replace(first, thoughts=())
            words, thoughts = recut(rng, first.words), recut(rng, first.thoughts)
            second = replace(first, tag="B", words=words, thoughts=thoughts)
            asked = form.request(tools=first.calls, repeatable=True)
            events, others = form.write(first), form.write(second)
            for cut in cuts(rng, events):
                again = reply(rng, form, others, rng.randrange(sum(map(len, others))))
                replies = [reply(rng, form, events, cut), again][: rng.choice([1, 2])]
                got = await lastword.ask(form.path, asked, *replies, reply(rng, form, others))
                assert_sound(read := Read(form.path, asked, got.body))
                assert (read.text, read.thought) == (first.text, first.thought)
                methods.add(got.record.attempts[-1].rescue)
    assert "replay" in methods and ("after_reasoning" in methods) == form.has_free_reasoning


@pytest.mark.parametrize("name", ["responses", "converse", "bedrock"])
async def test_an_event_that_is_doubled_or_corrupt_after_the_join_is_not_hidden(name):
    form, rng = FORMS[name], random.Random(name)
    events, asked = form.write(Answer("A", words=WORDS[:6])), form.request(repeatable=True)
    at = len(events) - 5
    spoilt = events[at] * 2 if name == "responses" else events[at][:-1] + b"?"
    second = Body(*events[:at], spoilt, *events[at + 1 :], media_type=form.media_type)
    async with relay(retries=1) as lastword:
        first = reply(rng, form, events, len(b"".join(events[: at - 2])))
        got = await lastword.ask(form.path, asked, first, second)
    assert_error(got, read := Read(form.path, asked, got.body))
    assert "".join(WORDS).startswith(read.text) and len(lastword.requests) == 2


def spoilt(rng, events):
    events, at = list(events), rng.randrange(len(events))
    event = events[at]
    middle = len(event) // 2
    events[at] = rng.choice(
        [b"", event * 2, event[:middle] + event[middle + 1 :], rng.choice(events)]
    )
    return events


@pytest.mark.parametrize("name", FORMS)
async def test_a_join_passes_no_attempt_that_would_fail_by_itself(name):
    form, rng, joined = FORMS[name], random.Random(name), 0
    async with relay(retries=1) as lastword:
        for _ in range(ROUNDS):
            first = replace(pair(rng, form)[0], is_signed=False)
            first = first if form.has_free_reasoning else replace(first, thoughts=())
            asked, events = form.request(tools=first.calls, repeatable=True), form.write(first)
            others = spoilt(rng, form.write(replace(first, tag="B")))
            cut = rng.randrange(len(b"".join(events)))
            replies = reply(rng, form, events, cut), reply(rng, form, others)
            got = await lastword.ask(form.path, asked, *replies)
            if got.is_whole and got.record.attempts[-1].shown_bytes:
                read, own = (Read(form.path, asked, body) for body in (got.body, b"".join(others)))
                assert (read.text, read.said["call"]) == (own.text, own.said["call"])
                assert got.record.attempts[1].kind == "answer"
                joined += 1
    assert joined


class Continuing:
    """A server whose model writes these words, and whose first reply is cut."""

    def __init__(self, rng, form, words, cut, habit="continues"):
        self._rng, self._form, self._words, self._habit = rng, form, words, habit
        self._cuts = list(cut)

    def __call__(self, request):
        form, asked = self._form, json.loads(request.body)
        history = asked[form.history]
        if isinstance(history, str):
            is_probe, prefix = "Count" in history, history.removeprefix("Hi").split("three.\n")[-1]
        else:
            is_probe, said = "Count" in str(history[0]), history[1:] and history[1]
            said = said and (said.get("parts") or said["content"])
            prefix = (said[0]["text"] if isinstance(said, list) else said) if said else ""
        text = "".join(self._words)
        if is_probe:
            grown = bool(prefix) * (7 if self._habit == "restarts" else 1)
            answer = Answer("P", words=("x",), prompt=PROMPT_TOKENS + grown)
            return Body(*form.write(answer), media_type=form.media_type)
        assert text.startswith(prefix) and not prefix[-1:].isspace()
        ends = list(accumulate(map(len, self._words)))
        done = sum(end <= len(prefix) for end in ends) if self._habit == "continues" else 0
        starts = [len(prefix) if self._habit == "continues" else 0, *ends[done:]]
        words = tuple(text[start:end] for start, end in zip(starts, ends[done:], strict=False))
        answer = Answer("B" if prefix else "A", words=words, prompt=PROMPT_TOKENS + done)
        cut, events = self._cuts.pop(0) if self._cuts else None, form.write(answer)
        if prefix and self._rng.random() < 0.5:  # as llama.cpp does, in a text's closing events
            rest, whole = (b'"text": ' + json.dumps(each).encode() for each in (answer.text, text))
            events = [e.replace(rest, whole) if b'"response.' in e else e for e in events]
        return reply(self._rng, form, events, cut)


CONTINUED = [name for name, form in FORMS.items() if form.history]


@pytest.mark.parametrize("name", CONTINUED)
async def test_a_server_that_continues_gives_the_uncut_answer_and_usage_that_adds_up(name):
    form, rng, methods = FORMS[name], random.Random(name), set()
    asked = form.request()
    async with relay(continuation=True) as lastword:
        for _ in range(PAIRS // 2):
            words = some(rng, 9)
            events = form.write(Answer("A", words=words))
            for cut in cuts(rng, events):
                breaks = [cut, rng.randrange(sum(map(len, events)))][: rng.choice([1, 2])]
                got = await lastword.ask(form.path, asked, Continuing(rng, form, words, breaks))
                assert_sound(read := Read(form.path, asked, got.body))
                assert read.text == "".join(words)
                methods.add(got.record.attempts[-1].rescue)
                if read.report.usage:
                    usage = read.report.usage
                    assert usage.input_tokens + usage.output_tokens in (
                        PROMPT_TOKENS + len(words),
                        PROMPT_TOKENS + 1,
                    )
    assert "continuation" in methods


@pytest.mark.parametrize("name", CONTINUED)
async def test_an_answer_that_begins_with_white_space_is_continued_too(name):
    form, rng, words = FORMS[name], random.Random(name), (" So", " it", " goes", " on")
    events, asked = form.write(Answer("A", words=words)), form.request()
    starts = (b"".join(events[:count]) for count in range(len(events)))
    cut = next(len(body) for body in starts if Read(form.path, asked, body).text.endswith(" on"))
    async with relay(continuation=True) as lastword:
        got = await lastword.ask(form.path, asked, Continuing(rng, form, words, [cut]))
    assert Read(form.path, asked, got.body).text == "".join(words)
    assert got.record.rescue.method == "continuation"


@pytest.mark.parametrize("habit", ["restarts", "restarts unseen by the probe"])
@pytest.mark.parametrize("start", ["So", " So"])
@pytest.mark.parametrize("name", CONTINUED)
async def test_a_server_that_restarts_gives_an_error_and_nothing_garbled(name, habit, start):
    form, rng, reasons = FORMS[name], random.Random(name), set()
    asked, words = form.request(), (start, " it", start, *WORDS)
    async with relay(continuation=True) as lastword:
        for cut in cuts(rng, form.write(Answer("A", words=words))):
            got = await lastword.ask(form.path, asked, Continuing(rng, form, words, [cut], habit))
            read = Read(form.path, asked, got.body)
            assert "".join(words).startswith(read.text)
            if read.text != "".join(words) or not got.is_whole:
                assert_error(got, read)
                reasons.add(got.record.not_retried)
    assert reasons == {"restarts"} or (start == " So" and reasons)


@pytest.mark.parametrize(
    ("name", "cursor"), [("responses", "starting_after="), ("interactions", "last_event_id=e")]
)
async def test_a_background_generation_is_reconnected_however_often_it_is_cut(name, cursor):
    form, rng = FORMS[name], random.Random(name)
    asked = form.request(tools=True, background=True, store=True)
    events = form.write(Answer("A", ("Hm", "m"), True, WORDS[:4], 1))

    def provider(request):
        if request.method == "POST":
            return reply(rng, form, events, cut)
        path, _, query = request.target.decode().partition("?")
        assert (path, request.body) == (f"{form.path}/reply_A_0", b"")
        rest = events[int(query.removeprefix(f"stream=true&{cursor}")) + 1 :]
        is_cut = len(rest) > 3 and rng.random() < 0.8
        return reply(rng, form, rest, len(b"".join(rest[:3])) + 9 if is_cut else None)

    async with relay() as lastword:
        for cut in cuts(rng, events):
            got = await lastword.ask(form.path, asked, provider)
            assert [request.method for request in lastword.requests].count("POST") == 1
            if cut < len(events[0]):  # nothing has named the generation
                assert not got.is_whole and got.record.not_retried == "has_effects"
                continue
            assert got.is_whole and got.body == b"".join(events)
            assert (got.record.tokens.input, got.record.tokens.output) == (PROMPT_TOKENS, 4)
