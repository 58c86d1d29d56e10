"""What JavaScript would round goes to a page as text, and nothing else changes."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from lastword_harness.frontends.integers import MAX_SAFE, exact, exact_json, restored

LARGE = MAX_SAFE + 2
SCALARS = (
    st.integers(-(10**25), 10**25)
    | st.sampled_from([MAX_SAFE, -MAX_SAFE, MAX_SAFE + 1, 1234567890123456.5, None, True])
    | st.floats(allow_nan=False, allow_infinity=False)
    | st.sampled_from([str(LARGE), f'\\" {LARGE}', "\\", "e-"])
)
VALUES = st.recursive(SCALARS, lambda v: st.lists(v) | st.dictionaries(st.text(max_size=3), v))


def as_text(digits):
    return digits if abs(int(digits)) > MAX_SAFE else int(digits)


@given(VALUES)
def test_only_the_integers_that_would_be_rounded_become_text(value):
    text = json.dumps(value)
    assert exact(value) == json.loads(exact_json(text)) == json.loads(text, parse_int=as_text)
    assert restored(exact(value), value) == value


def test_a_long_document_is_read_to_its_end():
    assert exact([*["a", 1] * 3000, LARGE])[-1] == str(LARGE)


@pytest.mark.parametrize("text", [f"Order {LARGE}", f"{LARGE} is paid", f"[{LARGE}"])
def test_words_stay_as_they_are(text):
    assert exact_json(text) == text
