"""Each client's ending, byte for byte. What the clients make of it is in `tests/twin`."""

import json

import pytest

from lastword.relay.delivery.guard import Guard, Hold
from tests.app.delivery.rig import Played
from tests.e2e.conftest import CHAT, DONE, PATHS, WORD, chunk, event
from tests.e2e.delivery import before_the_error, candidate

MESSAGES, RESPONSES, GEMINI = (
    PATHS[d] for d in ("anthropic-messages", "openai-responses", "gemini")
)
CLAUDE_CODE = "claude-cli/2.1.358 (external, sdk-cli)"
GOOGLES_SDK = "google-genai-sdk/3.12.0 gl-python/3.11.7"
STARTED = b'event: message_start\ndata: {"type":"message_start","message":{"content":[]}}\n\n'
OVERLOADED = {"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}}
TEXT = b"data: %b\n\n" % candidate("Hello")
CHECKPOINT = event({"candidates": [{"continuationToken": "Y2s="}]})

both_modes = pytest.mark.parametrize("mode", [Guard, Hold])
breaks = pytest.mark.parametrize("ending", ["close", "reset", "stall"])


def played(mode, path, client, **asked):
    return Played(mode, path, asked, request_headers=[(b"user-agent", client.encode())])


@both_modes
@breaks
@pytest.mark.parametrize("client", ["", "Go-http-client/1.1", "Mozilla/5.0", "my-codex_thing"])
def test_an_unknown_client_gets_the_event_and_a_broken_connection(mode, ending, client):
    got = played(mode, CHAT, client).reply([WORD], ending=ending)
    assert b"Lastword: " in got.body and got.broke


def test_only_codex_gets_a_clean_end_for_a_stream_that_was_withheld():
    created = event({"type": "response.created", "sequence_number": 0, "response": {}})
    got = played(Hold, RESPONSES, "codex_exec/0.177.3").reply([created], ending="reset")
    assert b"response.failed" in got.body and not got.broke


@both_modes
@breaks
@pytest.mark.parametrize("client", [CLAUDE_CODE, "opencode/1.19.5 ai-sdk/provider-utils/4"])
def test_an_agent_that_retries_a_break_gets_nothing_else(mode, ending, client):
    got = played(mode, MESSAGES, client).reply([STARTED], ending=ending)
    assert (got.status, got.body, got.broke) == (200, STARTED * (mode is Guard), True)


@both_modes
def test_claude_code_gets_the_providers_own_error_once(mode):
    got = played(mode, MESSAGES, CLAUDE_CODE).reply(
        [STARTED, b"event: error\n" + event(OVERLOADED)]
    )
    _, error = got.body.split(b"event: error\ndata: ")
    assert (json.loads(error), got.broke) == (OVERLOADED, False)


def test_litellm_is_given_no_code_that_it_would_take_for_a_bad_request():
    got = played(Hold, GEMINI, "litellm/1.108.36").reply([TEXT])
    assert json.loads(got.body.removeprefix(b"data: "))["error"]["code"] == 502


@both_modes
@breaks
def test_an_sdk_that_resumes_gets_all_up_to_the_break(mode, ending):
    got = played(mode, GEMINI, GOOGLES_SDK).reply([TEXT, CHECKPOINT], ending=ending)
    assert (got.body, got.broke) == (TEXT + CHECKPOINT, True)


def test_hold_gives_any_other_client_none_of_that():
    got = played(Hold, GEMINI, "curl/8").reply([TEXT, CHECKPOINT])
    assert before_the_error(got, "transport_closed") == b""


@both_modes
def test_a_resumed_stream_that_breaks_at_once_is_left_to_the_sdk(mode):
    got = played(mode, GEMINI, GOOGLES_SDK, continuationToken="Y2s=").reply([], ending="reset")
    assert (got.status, got.body, got.broke) == (200, b"", True)


def bad_call(ending):
    call = {"index": 0, "id": "c", "function": {"name": "pay", "arguments": '{"to'}}
    return event({"choices": [{"index": 0, "delta": {"tool_calls": [call]}}]}) + ending


@both_modes
@pytest.mark.parametrize("client", ["pydantic-ai/2.85.0", "Agents/Python 0.30.0", "OpenAI/Python"])
@pytest.mark.parametrize("ending", [chunk(finish="tool_calls") + DONE, b""])
def test_only_a_client_that_mends_calls_gets_a_whole_reply_with_a_bad_one(mode, client, ending):
    got = played(mode, CHAT, client).reply([bad_call(ending)])
    is_passed = bool(ending) and client != "OpenAI/Python"
    assert (got.body == bad_call(ending), got.broke) == (is_passed, not is_passed)
