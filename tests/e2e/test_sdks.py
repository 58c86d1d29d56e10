"""The official SDKs give the same results through Lastword as directly."""

import re
from contextlib import ExitStack

import anthropic
import httpx
import httpx2
import openai
import pytest
from google import genai

from lastword.drill.answers import PROSE
from tests.e2e.conftest import PATHS, record_of, unique
from tests.support.upstream import Reply

SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
FUNCTION = {"name": "weather", "parameters": SCHEMA}
HELLO = [{"role": "user", "content": "Hello"}]
API_ERRORS = (openai.APIError, anthropic.APIError, genai.errors.APIError)
BREAKS = (httpx.TransportError, httpx2.TransportError)
PARTICULARS = re.compile(r"req_drill_\d+|127\.0\.0\.1:\d+|/drill")  # of one request

pytestmark = pytest.mark.filterwarnings("ignore:.*MALFORMED_RESPONSE")


class Sdks:
    def __init__(self, url, stack):
        options = {"api_key": "unused", "max_retries": 0}
        self.gpt = stack.enter_context(openai.OpenAI(base_url=f"{url}/v1", **options))
        self.claude = stack.enter_context(anthropic.Anthropic(base_url=url, **options))
        self.gemini = stack.enter_context(
            genai.Client(api_key="unused", http_options={"base_url": url})
        )

    def call(self, dialect, model, streamed, tool=False, caller="sdk"):
        """Yields each event, or the one reply."""
        headers = {"x-lastword-caller": caller}
        common = {"model": model, "stream": streamed, "extra_headers": headers}
        if dialect == "openai-chat":
            tools = [{"type": "function", "function": FUNCTION}] if tool else openai.omit
            reply = self.gpt.chat.completions.create(messages=HELLO, tools=tools, **common)
        elif dialect == "openai-responses":
            tools = [{"type": "function", **FUNCTION}] if tool else openai.omit
            reply = self.gpt.responses.create(input="Hello", tools=tools, **common)
        elif dialect == "anthropic-messages":
            tools = [{"name": "weather", "input_schema": SCHEMA}] if tool else anthropic.omit
            reply = self.claude.messages.create(messages=HELLO, max_tokens=9, tools=tools, **common)
        else:
            models = self.gemini.models
            generate = models.generate_content_stream if streamed else models.generate_content
            tools = [{"function_declarations": [FUNCTION]}] if tool else None
            config = {"tools": tools, "http_options": {"headers": headers}}
            reply = generate(model=model, contents="Hello", config=config)
        yield from reply if streamed else [reply]

    def result(self, *args, **kwargs):
        seen, raised = [], None
        try:
            for item in self.call(*args, **kwargs):
                seen.append(item.model_dump(exclude={"sdk_http_response"}, warnings=False))
        except API_ERRORS + BREAKS as error:
            raised = type(error), PARTICULARS.sub("", str(error))
        return seen, raised


@pytest.fixture(scope="module")
def sdks():
    made = {}
    with ExitStack() as stack:
        yield lambda url: made.get(url) or made.setdefault(url, Sdks(url, stack))


@pytest.fixture
def compare(sdks, service, drill):
    def compare(*args):
        caller = unique()
        relayed = sdks(f"{service.url}/drill").result(*args, caller=caller)
        assert relayed == sdks(drill.url).result(*args)
        return *relayed, record_of(service, caller)

    return compare


each_dialect = pytest.mark.parametrize("dialect", PATHS)
both_ways = pytest.mark.parametrize("streamed", [True, False], ids=["streamed", "whole"])


@each_dialect
@both_ways
@pytest.mark.parametrize(
    ("tool", "outcome", "word"),
    [(False, "completed", PROSE.split()[0]), (True, "tool_use", "weather")],
)
def test_a_sound_reply(compare, dialect, streamed, tool, outcome, word):
    seen, raised, record = compare(dialect, "m", streamed, tool)
    assert word in str(seen) and raised is None
    assert (record["dialect"], record["model"]) == (dialect, "m")
    assert (record["streamed"], record["outcome"]) == (streamed, outcome)


@each_dialect
@both_ways
@pytest.mark.parametrize(
    ("fault", "outcome", "raises"),
    [
        ("rate-limit", "error", True),
        ("error-event", "error", True),
        ("reset", "error", True),
        ("quiet-error", "error", False),
        ("token-limit", "incomplete", False),
        ("refusal", "refusal", False),
    ],
)
def test_a_failure(compare, dialect, streamed, fault, outcome, raises):
    _, raised, record = compare(dialect, f"fault-{fault}", streamed)
    assert (bool(raised), record["outcome"]) == (raises, outcome)


@each_dialect
def test_a_cut_that_the_sdk_hides_is_counted(compare, dialect):
    seen, raised, record = compare(dialect, "fault-cut", True)
    assert seen and raised is None
    assert record["outcome"] == "transport_closed"


@each_dialect
@pytest.mark.parametrize(("upstream", "status"), [("closed", 502), ("headless", 504), ("no", 404)])
def test_our_own_errors_are_in_the_sdks_format(sdks, service, up, dialect, upstream, status):
    up.script(Reply(framing="raw", ending="stall"))
    with pytest.raises(API_ERRORS) as caught:
        list(sdks(f"{service.url}/{upstream}").call(dialect, "m", True))
    error = caught.value
    if dialect == "gemini":
        assert error.code == status and error.status.isupper()
        message = error.message
    elif dialect == "anthropic-messages":
        assert error.status_code == status
        message = anthropic.types.ErrorResponse.model_validate(error.body).error.message
    else:
        assert error.status_code == status
        message = openai.types.ErrorObject.model_validate(error.body).message
    assert message.startswith("Lastword:")
