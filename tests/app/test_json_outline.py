"""An outline is the same JSON without its long strings, however the text is cut."""

import json

from hypothesis import given, settings
from hypothesis import strategies as st

from lastword.net.bodies.outline import LONGEST_KEPT_STRING, MAX_OUTLINE_BYTES, Outline

TEXT = st.text('a"\\, [{\n\u00f8', max_size=20)
STRINGS = TEXT | TEXT.map(lambda text: (text + "x") * (LONGEST_KEPT_STRING + 1))
VALUES = st.recursive(
    st.none() | st.integers() | STRINGS,
    lambda inner: st.lists(inner) | st.dictionaries(TEXT, inner),
    max_leaves=12,
)


def shortened(value):
    if isinstance(value, list):
        return [shortened(item) for item in value]
    if isinstance(value, dict):
        return {key: shortened(item) for key, item in value.items()}
    return "_" if isinstance(value, str) and len(value) > LONGEST_KEPT_STRING else value


def count(value):
    if not isinstance(value, list | dict):
        return 0
    return max(len(value), 1) + sum(
        map(count, value.values() if isinstance(value, dict) else value)
    )


@settings(derandomize=True, max_examples=60, deadline=None)
@given(VALUES, st.sampled_from([1, 2, 7, 100, 10**6]))
def test_it_keeps_all_but_long_strings_and_counts_the_values(value, size):
    text, outline = json.dumps(value, indent=1, ensure_ascii=False).encode(), Outline()
    for start in range(0, len(text), size):
        outline.feed(text[start : start + size])
    assert json.loads(outline.text()) == shortened(value)
    assert outline.values == count(value)


def test_it_stops_growing_and_goes_on_counting():
    outline, piece = Outline(), b'"%b",' % (b"a" * 500) * 1000
    for _ in range(40):
        outline.feed(piece)
    assert (outline.text(), outline.values) == (b"null", 40_000)
    assert outline.size <= MAX_OUTLINE_BYTES + len(piece)
