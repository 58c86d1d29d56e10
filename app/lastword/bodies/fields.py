"""A request's fields, read to be changed and written anew. A long body's values are only copied."""

import codecs
import io
import json
from collections.abc import Mapping
from typing import Any

import msgspec

from lastword.bodies.long_json import STEP_BYTES, JsonSpan, is_long
from lastword.bodies.pruning import fields_in
from lastword_auditor.wire import parse


def read_fields(body: bytes) -> dict[str, Any] | None:
    """None if it is no JSON object. A long body's values are spans."""
    if is_long(body):
        return fields_in(body)
    return fields if isinstance(fields := parse(body), dict) else None


def write_fields(fields: Mapping[str, Any]) -> bytes:
    """Its spans can't be split afterwards."""
    if not (
        span := next((value for value in fields.values() if isinstance(value, JsonSpan)), None)
    ):
        return _written(fields)
    span.mask.clear()  # which they share. The new body takes its place in memory
    whole = io.BytesIO()  # it gives its bytes away without a copy
    for at, (key, value) in enumerate(fields.items()):
        whole.write(b"%b%b:" % (b"," if at else b"{", _written(key)))
        text = value.view if isinstance(value, JsonSpan) else _written(value)
        steps = (
            bytes(text[start : start + STEP_BYTES]) for start in range(0, len(text), STEP_BYTES)
        )
        # Bad UTF-8 is mended, or a careless reader could take a quotation mark for a part of it.
        for piece in codecs.iterdecode(steps, "utf-8", "replace"):
            whole.write(piece.encode())
    whole.write(b"}")
    return whole.getvalue()


def _written(value: Any) -> bytes:
    try:
        return msgspec.json.encode(value)
    except UnicodeEncodeError:  # half of a surrogate pair
        return json.dumps(value).encode()
