"""A request's fields, read to be changed and written anew. A long body's values are only copied."""

import codecs
import io
import json
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import msgspec

from lastword.bodies.pruning import MAX_FIELDS, fields_in
from lastword.bodies.scanner import STEP_BYTES, Scanner, is_long
from lastword_auditor.wire import parse

LONGEST_READ_STRING = 2048


def read_fields(body: bytes) -> dict[str, Any] | None:
    """None if it is no JSON object."""
    if not is_long(body):
        return fields if isinstance(fields := parse(body), dict) else None
    if (places := fields_in(body)) is None:
        return None
    return {key: memoryview(body)[place] for key, place in places.items()}


def as_tree(fields: dict[str, Any], body: bytes) -> Any:
    """For `members_of`. A long body is read in passing, a repeated key each time that it comes."""
    is_unread = any(isinstance(value, memoryview) for value in fields.values())
    return Scanner(body, MAX_FIELDS) if is_unread else fields


def members_of(tree: Any) -> Iterable[tuple[str, Any]]:
    """Keys and values, with "" as the key of a list's items. Anything else has none."""
    if isinstance(tree, dict):
        return tree.items()
    if isinstance(tree, list):
        return (("", item) for item in tree)
    return _scanned(tree) if isinstance(tree, Scanner) else ()


def _scanned(scanner: Scanner) -> Iterator[tuple[str, Any]]:
    for key in scanner.items():
        first, start = scanner.peek(), scanner.at
        if first in (b"{", b"["):
            yield key, scanner
            if scanner.at == start:  # nobody asked for its members
                scanner.skip()
        elif (size := scanner.skip().stop - start) > LONGEST_READ_STRING:
            yield key, "…" * LONGEST_READ_STRING
        else:
            yield key, parse(scanner.text[start : start + size]) if first == b'"' else None


def write_fields(fields: Mapping[str, Any]) -> bytes:
    if not any(isinstance(value, memoryview) for value in fields.values()):
        return _written(fields)
    whole = io.BytesIO()  # it gives its bytes away without a copy
    for at, (key, value) in enumerate(fields.items()):
        whole.write(b"%b%b:" % (b"," if at else b"{", _written(key)))
        text = value if isinstance(value, memoryview) else _written(value)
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
