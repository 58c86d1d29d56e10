"""In `rescue`, an agent's user sees a draft withdrawn only where there is no other way."""

import threading

import pytest

from tests.e2e.conftest import unique
from tests.e2e.hosted import Site, calls, says
from tests.rescue.streams import Answer, chat
from tests.support.upstream import Reply

SETTINGS = """mode = "rescue"
[agents.cold]
model = "local/m"
temperature = 0
retries = 1
[agents.warm]
model = "local/m"
"""
TEXT = Answer("A", words=("One", " two", " three"))


@pytest.fixture(scope="module")
def client(provider, tmp_path_factory):
    with Site(tmp_path_factory.mktemp("site"), provider, SETTINGS).serve() as client:
        yield client


def seen(client, agent=None):
    """The text as it was shown, with a bar wherever it was withdrawn, and what the session has."""
    events = client.turn(session := unique(), agent=agent, message="Hi")
    assert events[-1]["type"] == "done"
    shown = (
        "|" if e["type"] == "discard" else e["text"] if e["type"] == "text" else "" for e in events
    )
    return "".join(shown), client.said(session)[-1]


def test_a_repeatable_answer_goes_on_where_it_was_cut(client, up):
    up.script(Reply(chat(TEXT)[:3]), Reply(chat(Answer("B", words=("One t", "wo three")))))
    assert seen(client, "cold") == ("One two three", "One two three")


def test_one_that_differs_is_withdrawn_and_still_has_its_retry(client, up):
    other = says("One", " too")
    up.script(Reply(chat(TEXT)[:3]), other, other)
    assert seen(client, "cold") == ("One two|One too", "One too")


def test_a_round_pays_for_only_one_replay_that_differs(client, up):
    up.script(*(Reply(chat(Answer("A", words=(word, "!")))[:2]) for word in "abcd"))
    assert client.turn(unique(), agent="cold", message="Hi")[-1]["type"] == "error"
    assert len(up.requests) == 3


def test_text_that_cannot_be_repeated_is_withdrawn_at_once(client, up):
    up.script(Reply(chat(TEXT)[:3]), says("Other"))
    assert seen(client, "warm") == ("One two|Other", "Other")
    assert len(up.requests) == 2


def test_reasoning_is_not_withdrawn(client, up):
    first, second = Answer("A", ("Hm",), words=("No",)), Answer("B", ("Ah",), words=("Yes",))
    up.script(Reply(chat(first)[:2]), Reply(chat(second)))
    assert seen(client, "warm") == ("Yes", "Yes")


def test_an_opening_before_a_cut_call_is_never_shown(client, up):
    cut = chat(Answer("A", words=("Let me",), calls=1))[:4]
    up.script(Reply(client.service.one_by_one(cut)), calls("lookup"), says("Shipped."))
    assert seen(client) == ("Shipped.", "Shipped.")


def test_an_opening_is_shown_in_time_if_no_call_follows(client, up):
    gate = threading.Event()
    up.script(Reply([*chat(TEXT)[:2], gate, *chat(TEXT)[2:]]))
    stream = client.begin(unique(), message="Hi").until("text")
    gate.set()
    assert [e["text"] for e in stream.rest() if e["type"] == "text"] == list(TEXT.words)
