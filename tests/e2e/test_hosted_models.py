"""A hosted agent's model: what it is sent, and which of its replies are answers."""

import pytest

from tests.e2e.conftest import unique
from tests.e2e.hosted import COMPLETED, FAILED, Client, calls, ending, fails, says
from tests.e2e.shop_agent import PIXEL
from tests.support.service import Service

PNG = f"data:image/png;base64,{PIXEL}"
LEAK = '<tool_call>{"name": "read_policy"}</tool_call>'
CONFIG = """
retry_backoff = 0.001
retry_budget = 1
skip_after = 1000

[upstreams.vision]
base_url = "{url}"

[upstreams.backed]
base_url = "{url}"
fallbacks = ["vision/blind"]

[upstreams.listed]
base_url = "{url}"
price_list = "openai"

[upstreams.wide]
base_url = "{url}"
price_list = "openai"
fallbacks = ["listed/gpt-4"]

[upstreams.lenient]
base_url = "{url}"
tolerate = ["empty_answer"]

[agents]
default = {{ model = "vision/m", resources = [{{ name = "policy", text = "No.", mode = "tool" }}] }}
backed = {{ model = "backed/m", retries = 0 }}
small = {{ model = "listed/gpt-4" }}
large = {{ model = "listed/gpt-5" }}
large-and-small = {{ model = "wide/gpt-5" }}
lenient = {{ model = "lenient/m" }}
"""


@pytest.fixture(scope="module")
def chat(provider):
    config = CONFIG.format(url=provider.url)
    with Service(upstream=provider.url, config=config) as service, Client(service) as client:
        yield client


def with_image(chat, up, agent=None):
    up.script(says("Seen."))
    id = unique()
    assert ending(chat.turn(id, agent=agent, message="See.", images=[PNG])) == COMPLETED
    return id


def has_image(request):
    return b"image_url" in request.body


def test_an_outage_at_an_upstream_named_vision_drops_no_image(chat, up):
    id = with_image(chat, up)
    up.script(*[fails(503)] * 3, says("Hi."))
    assert ending(chat.turn(id, message="Go on.")) == FAILED
    assert ending(chat.turn(id, message="Again.")) == COMPLETED
    assert all(map(has_image, up.requests))


def test_a_fallbacks_refusal_of_an_image_is_told_and_ends_with_the_outage(chat, up):
    def outage(request):
        if request.json()["model"] == "m":
            return fails(503)
        return fails(400, "Images are not supported.") if has_image(request) else says("Blind.")

    id = with_image(chat, up, "backed")
    up.script(outage)
    assert chat.turn(id, agent="backed", message="Go on.")[-1]["leftOut"] == {"files": ["image"]}
    up.script(says("Hi."))
    assert "leftOut" not in chat.turn(id, agent="backed", message="Again.")[-1]
    assert has_image(up.requests[-1])


@pytest.mark.parametrize(
    ("agent", "left_out"),
    [
        ("large", None),
        ("small", {"messages": 2, "summarised": 2}),
        ("large-and-small", {"messages": 2, "summarised": 2}),
    ],
)
def test_the_history_fits_every_model_that_may_answer(chat, up, agent, left_out):
    up.script(says("Noted."))
    chat.turn(id := unique(), agent=agent, message="I am allergic to penicillin. " * 400)
    assert chat.turn(id, agent=agent, message="Go on. " * 1500)[-1].get("leftOut") == left_out


@pytest.mark.parametrize("text", ["", LEAK])
def test_what_is_no_answer_is_tried_again_and_then_fails(chat, up, text):
    up.script(says(text), says("Hi."), says(text))
    assert chat.turn(unique(), message="Hi.")[-1]["text"] == "Hi."
    assert ending(chat.turn(unique(), message="Hi.")) == ("error", "invalid")
    assert len(up.requests) == 2 + 3


def test_silence_after_a_tool_is_tried_again(chat, up):
    up.script(calls("read_policy"), says(""), says("Here."))
    assert ending(chat.turn(unique(), message="Show it.")) == COMPLETED
    assert len(up.requests) == 3


def test_an_upstream_can_tolerate_an_empty_answer(chat, up):
    up.script(says(""))
    assert ending(chat.turn(unique(), agent="lenient", message="Hi.")) == COMPLETED
    assert len(up.requests) == 1
