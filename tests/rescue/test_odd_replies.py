"""Events with any values in them. A sound reply arrives as in `guard`, and none makes us raise."""

import json
import random
import re
from dataclasses import replace

import pytest

from tests.rescue.recordings import Recorded
from tests.rescue.rig import Body, relay
from tests.rescue.streams import FORMS
from tests.rescue.test_never_a_mixture import pair, reply
from tests.support import shared

ROUNDS = 250
DEEP = "[" * 400 + "]" * 400
ODD = (
    None,
    0,
    -1,
    1.5,
    True,
    "",
    " ",
    "\ud83d",
    "text",
    [],
    [None],
    [{}],
    {},
    {"text": []},
    "DEEP",
)
IN_LINES = [name for name in FORMS if name not in ("bedrock", "converse", "gemini-array")]


def places(value):
    for key, inner in value.items() if isinstance(value, dict) else enumerate(value):
        yield value, key
        if isinstance(inner, dict | list):
            yield from places(inner)


def with_odd_value(rng, events):
    events, at = list(events), rng.randrange(len(events))
    if found := re.search(rb"\{.*\}", events[at]):
        holder, key = rng.choice(list(places(event := json.loads(found[0]))))
        holder[key] = rng.choice(ODD)
        odd = json.dumps(event).replace('"DEEP"', DEEP).encode()
        events[at] = events[at].replace(found[0], odd)
    return events


@pytest.mark.parametrize("name", IN_LINES)
async def test_an_odd_reply_arrives_as_in_guard_and_can_be_cut(name):
    form, rng, whole = FORMS[name], random.Random(name), 0
    async with relay(mode="guard", retries=0) as guard, relay(continuation=True) as lastword:
        for _ in range(ROUNDS):
            first = pair(rng, form)[0]
            asked = form.request(tools=first.calls, repeatable=rng.random() < 0.7)
            events = with_odd_value(rng, form.write(first))
            guarded = await guard.ask(form.path, asked, Body(*events, media_type=form.media_type))
            if guarded.is_whole:
                got = await lastword.ask(form.path, asked, reply(rng, form, events))
                assert (got.is_whole, got.body) == (True, guarded.body)
                whole += 1
            others = rng.choice([events, with_odd_value(rng, form.write(replace(first, tag="B")))])
            cut = reply(rng, form, events, rng.randrange(len(b"".join(events))))
            later = (reply(rng, form, others) for _ in range(20))
            got = await lastword.ask(form.path, asked, cut, *later)
            is_foreign = got.record.outcome is None
            assert got.is_whole or is_foreign or b"Lastword" in got.body
    assert whole


@pytest.mark.parametrize("recording", shared.corpus())
async def test_a_recording_that_is_not_cut_ends_as_in_guard(recording):
    (method, path, asked), ends = Recorded(recording, is_repeatable=True).request, []
    for settings in ({"mode": "guard"}, {"continuation": True}):
        async with relay(**settings) as lastword:
            events = re.split(rb"(?<=\n\n)", recording.body)
            got = await lastword.ask(path, asked, lambda _, e=events: Body(*e), method=method)
            ends.append((got.record.outcome, got.is_whole and got.status == 200 and got.body))
    assert ends[0] == ends[1]
