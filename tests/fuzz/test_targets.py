"""The fuzz targets, without atheris: on their seeds, and on every input that once failed."""

import pytest

from tests.fuzz import dialects, events, framing, replies
from tests.fuzz.inputs import MAX_INPUT_BYTES

FOUND = {
    "white-space-before-stray-json": (framing, b" \xe0\r[\r\r1"),
}


@pytest.mark.parametrize("target", [framing, dialects, replies], ids=lambda t: t.__name__)
def test_seeds(target):
    seeds = list(target.seeds())
    assert len(seeds) > 50
    for seed in seeds:
        target.check(seed)


def test_mutated_events():
    for index, seed in enumerate(events.seeds()):
        mutated = events.mutate(seed, MAX_INPUT_BYTES, index)
        events.check(mutated)


@pytest.mark.parametrize("name", FOUND)
def test_what_was_found(name):
    target, data = FOUND[name]
    target.check(data)
