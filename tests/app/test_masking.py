"""A request's secrets are masked in its capture, at a cost that does not grow with their number."""

import sys

from hypothesis import given
from hypothesis import strategies as st

from lastword.records.captures.capture import Capture
from lastword.records.captures.recording import Evidence, secrets_in


def masked(body, cookies):
    secrets = secrets_in([(b"cookie", b"; ".join(b"c=" + each for each in cookies))], b"")
    return Evidence(0, Capture(None, [(0, body)], None), secrets).masked().chunks[0][1]


def test_the_body_is_not_scanned_once_for_each_cookie():
    cookies = [b"%05d-the-cookie" % number for number in range(3500)]
    text, scans = b"Some words. " * 1000, []

    def note(frame, event, function):
        if event == "c_call" and isinstance(data := getattr(function, "__self__", None), bytes):
            scans.extend([function] * (len(data) > len(text)))

    sys.setprofile(note)
    try:
        result = masked(text + cookies[-1], cookies)
    finally:
        sys.setprofile(None)
    assert result == text + b"*" * len(cookies[-1])
    assert len(scans) < 5


WORDS = st.text("ab]\\^-", min_size=12, max_size=16).map(str.encode)


@given(st.lists(WORDS, min_size=1, max_size=30), st.data())
def test_secrets_that_touch_overlap_or_begin_alike_are_masked_whole(cookies, data):
    cookies += [cookies[0] + b"longer", cookies[0][-5:] + b"-an-overlap"]
    pieces = st.sampled_from([*cookies, b" words ", b"a", cookies[0] + b"-an-overlap"])
    body = b"".join(data.draw(st.lists(pieces, max_size=8)))
    result = masked(body, cookies)
    assert (len(result), result.count(b" words ")) == (len(body), body.count(b" words "))
    for at in range(len(body)):
        for cookie in cookies:
            assert not body.startswith(cookie, at) or result.startswith(b"*" * len(cookie), at)
