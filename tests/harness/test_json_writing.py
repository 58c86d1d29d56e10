"""Large JSON is written in small steps, and in a thread."""

import json
import threading

import pytest

from lastword_harness.support.large_json import STEP_CHARACTERS, pieces, write
from lastword_harness.support.long_work import run_work

TEXT = 'é"\n😀' * 200_000
LARGE = {"z": TEXT, "list": [(1.5, None)] * 3000, TEXT: {}, "keys": dict.fromkeys(range(6000))}


@pytest.mark.parametrize(
    "options", [{"sort_keys": True}, {"ensure_ascii": False, "separators": (",", ":")}]
)
def test_it_writes_what_json_does(options):
    encoder = json.JSONEncoder(**options)
    assert write(LARGE, encoder) == json.dumps(LARGE, **options).encode()


def test_no_step_is_large():
    steps = pieces(
        ["a" * (4 * STEP_CHARACTERS), ["a" * 1000] * 1000, [0] * 99_000], json.JSONEncoder()
    )
    assert max(map(len, steps)) <= STEP_CHARACTERS


async def test_only_long_work_leaves_the_loop():
    brief, long = [await run_work("turn", it, threading.current_thread) for it in (False, True)]
    assert brief is threading.current_thread() is not long
