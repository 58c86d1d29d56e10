"""What a request's history names that only one account can read, and what a reply gives to name.

Both are found in the JSON's text, which may be too long to parse. A quotation mark inside a
string is escaped, so no prompt's words can match.
"""

import re
from collections.abc import Iterator

MAX_REFERENCES = 1000
_STEP_BYTES, _OVERLAP_BYTES = 1 << 18, 256
_IS = rb'"\s*:\s*"'
# The start of a value tells it apart. It ends at an escape, which each encoder spells its own way.
_VALUE = rb'(?=[^"])([^"\\]{0,96})'
_SEALED = rb"encrypted_content|continuation_token|continuationToken|fallback_credit_token"
_KEYS = (
    rb"(?:%b|previous_response_id|previous_interaction_id)%b" % (_SEALED, _IS),
    rb"file_id%b(?=file[-_])" % _IS,
    rb'file_ids"\s*:\s*\[\s*"(?=file[-_])',
    rb"container%b(?=container_|cntr_)" % _IS,
    rb"(?:fileUri|file_uri|uri)%b(?=files/|https://generativelanguage)" % _IS,
    rb'item_reference"\s*,\s*"id%b' % _IS,
    rb'id%b(?=[^"]{1,96}"\s*,\s*"type%bitem_reference)' % (_IS, _IS),
    # Reasoning and speech are looked up, and so is an item that has only its id.
    rb'id(?<!, "id)(?<!,"id)%b(?=(?:msg|fc)_\w{1,96}"\s*\})' % _IS,
    rb"id%b(?=rs_|audio_)" % _IS,
)
_NAMED = re.compile(rb'"(?:%b)%b' % (b"|".join(_KEYS), _VALUE))
_GIVEN = re.compile(rb'"(?:%b|id|container_id)%b%b' % (_SEALED, _IS, _VALUE))


def references_in(request: bytes) -> set[bytes]:
    return _found(_NAMED, request)


def referents_in(reply: bytes) -> set[bytes]:
    """`reply` is an event, or a whole body. Its start will do: ids and reasoning come first."""
    return _found(_GIVEN, reply[:_STEP_BYTES])


def _found(pattern: re.Pattern[bytes], text: bytes) -> set[bytes]:
    found: set[bytes] = set()
    for value in _in_steps(pattern, text):
        found.add(value)
        if len(found) >= MAX_REFERENCES:
            break
    return found


def _in_steps(pattern: re.Pattern[bytes], text: bytes) -> Iterator[bytes]:
    """A search lets no other thread run."""
    for start in range(0, len(text), _STEP_BYTES):
        end = start + _STEP_BYTES
        for match in pattern.finditer(text, start, end + _OVERLAP_BYTES):
            if match.start() < end:
                yield match[1]
