"""Large JSON data, which is measured and written without holding the event loop."""

import io
import json
from collections.abc import Collection, Iterator
from typing import Any

MAX_DEPTH = 100  # copying, checking and writing all recurse, and Python allows 1,000 frames
STEP_VALUES = 5000
STEP_CHARACTERS = 256 << 10


def excess(value: Any, max_values: int) -> str | None:
    """The limit that it is over, if any: "values" or "depth". The limit bounds the time too."""
    level: list[Collection[Any]] = [[value]]
    for _ in range(MAX_DEPTH + 1):
        if (max_values := max_values - sum(map(len, level))) < 0:
            return "values"
        level = [
            item.values() if isinstance(item, dict) else item
            for items in level
            for item in items
            if isinstance(item, (dict, list))
        ]
        if not level:
            return None
    return "depth"


def values_in(text: str, most: float) -> float:
    """Of a JSON text, without parsing it. Any number above `most` means only that."""
    if "\\" in text:
        text = text.replace("\\\\", "").replace('\\"', "")
    if text.count('"') > 4 * most:  # no value has more than a key and a string
        return most + 1
    bare = "_".join(text.split('"')[::2])
    if (commas := bare.count(",")) > most:
        return commas
    return commas + sum(map(bare.count, "[{")) - sum(map(bare.count, ("[]", "{}")))


def is_brief(value: Any) -> bool:
    """Whether it can be written in one step. Finding that out takes no longer."""
    values, characters, unread = STEP_VALUES, STEP_CHARACTERS, [value]
    for item in unread:
        if isinstance(item, str):
            characters -= len(item)
        elif isinstance(item, (dict, list, tuple)):
            if (values := values - len(item)) < 0:
                return False
            unread += item
            if isinstance(item, dict):
                unread += item.values()
    return characters >= 0


def pieces(value: Any, encoder: json.JSONEncoder) -> Iterator[str]:
    """What `encoder.encode` gives with no indent. That keeps the GIL, so a thread gains nothing."""
    if is_brief(value):
        yield encoder.encode(value)
    elif isinstance(value, str):
        yield '"'
        for start in range(0, len(value), STEP_CHARACTERS):
            yield encoder.encode(value[start : start + STEP_CHARACTERS])[1:-1]
        yield '"'
    elif isinstance(value, dict):
        for at, key in enumerate(sorted(value) if encoder.sort_keys else value):
            yield encoder.item_separator if at else "{"
            yield from pieces(key if isinstance(key, str) else encoder.encode(key), encoder)
            yield encoder.key_separator
            yield from pieces(value[key], encoder)
        yield "}"
    else:
        for at, item in enumerate(value):
            yield encoder.item_separator if at else "["
            yield from pieces(item, encoder)
        yield "]"


def write(value: Any, encoder: json.JSONEncoder) -> bytes:
    """Half of a surrogate pair that the encoder leaves as it is becomes a question mark."""
    whole = io.BytesIO()  # it gives its bytes away without a copy
    for piece in pieces(value, encoder):
        whole.write(piece.encode(errors="replace"))
    return whole.getvalue()
