"""JSON as the session tables keep it. In steps if it is long, or a thread would keep the GIL."""

import json
from contextlib import suppress
from typing import Any

from lastword.bodies import long_json
from lastword_harness.frontends.base import AS_ASCII
from lastword_harness.json_writing import pieces


def dump(value: Any) -> str:
    return "".join(pieces(value, AS_ASCII))


def load(text: str) -> Any:
    if len(text) > long_json.STEP_BYTES:
        # What is stored must be read, even if it is past a limit on what a client may send.
        with suppress(ValueError, RecursionError, long_json.TooLongStringError):
            return long_json.load(text.encode())
    return json.loads(text)
