"""Refusals and counts in the shapes that real providers give them."""

import json

import pytest

from lastword_harness import Agent, HttpModel, Limits, ModelOptions, ModelRequest
from tests.harness.replies import ALL, RESPONSES, sse
from tests.support.upstream import Reply, Upstream

TOO_LARGE = "Request too large for m in organization o on tokens per min (TPM): Limit 30000"
SHORTER = "Please reduce the length of the messages or completion."
TOO_LONG = "prompt is too long: 9 tokens > 8 maximum"
EXTRA = {"loc": ["body", "stream_options"], "msg": "Extra inputs", "input": "a user's words"}
UNVERIFIED = "Your organization must be verified to generate reasoning summaries."
HI = {"choices": [{"delta": {"content": "Hi"}, "finish_reason": "stop"}]}


def refusal(status, body):
    return Reply([json.dumps(body)], status, {"content-type": "application/json"})


def routed(raw):
    return {"error": {"code": 400, "message": "Provider returned error", "metadata": {"raw": raw}}}


@pytest.fixture
def up():
    with Upstream() as upstream:
        yield upstream


@pytest.mark.parametrize("dialect", ALL)
@pytest.mark.parametrize(
    ("status", "body", "words", "too_long"),
    [
        (429, {"error": {"message": TOO_LARGE, "code": "rate_limit_exceeded"}}, TOO_LARGE, True),
        (413, {"error": {"message": TOO_LARGE, "type": "tokens"}}, TOO_LARGE, True),
        (429, {"error": {"message": "Rate limit reached on tokens per min"}}, "per min", False),
        (400, {"message": SHORTER, "type": "invalid_request_error", "code": "x"}, SHORTER, True),
        (400, {"code": 400, "message": "Too hot", "type": "Bad Request"}, "Too hot", False),
        (400, routed(json.dumps({"error": {"message": TOO_LONG}})), f"error: {TOO_LONG}", True),
        (400, routed({"message": TOO_LONG}), f"error: {TOO_LONG}", True),
        (400, routed("Try later"), "Provider returned error: Try later", False),
        (422, {"object": "error", "message": {"detail": [EXTRA]}}, "options: Extra inputs", False),
        (422, {"detail": [EXTRA]}, "body.stream_options: Extra inputs", False),
    ],
)
async def test_a_refusals_cause_is_told(up, dialect, status, body, words, too_long):
    async def ignore(kind, text):
        pass

    up.script(refusal(status, body))
    model = HttpModel("m", base_url=up.url, dialect=dialect)
    reply = await model.reply(ModelRequest(messages=[{"role": "user", "content": "Hi"}]), ignore)
    await model.aclose()
    assert reply.failure.message.endswith(words)
    assert reply.failure.too_long == too_long
    assert reply.failure.retryable == (status == 429 and not too_long)


SLIP = {"error": {"type": "invalid_request_error", "code": "tool_use_failed", "status_code": 400}}


@pytest.mark.parametrize("slip", [Reply([b"event: error\n", sse([SLIP])]), refusal(400, SLIP)])
async def test_a_call_that_groq_refuses_for_its_model_is_tried_again(up, slip):
    up.script(slip, Reply([sse([HI])]))
    async with Agent(HttpModel("m", base_url=up.url), limits=Limits(retry_backoff=0)) as agent:
        assert (await agent.ask("Hi")).text == "Hi"


async def test_an_unverified_organisation_is_asked_for_summaries_once(up):
    said = {"status": "completed", "output": [{"type": "message", "content": "Hi"}]}
    up.script(refusal(400, {"error": {"message": UNVERIFIED}}), refusal(200, said))
    model = HttpModel("gpt-5", base_url=up.url, dialect=RESPONSES)
    async with Agent(model, options=ModelOptions(thinking=True), limits=Limits(retries=0)) as agent:
        assert [(await agent.ask("Hi")).text for _ in range(2)] == ["Hi", "Hi"]
        assert ["summary" in r.json()["reasoning"] for r in up.requests] == [True, False, False]
        up.script(refusal(400, {"error": {"message": UNVERIFIED}}))
        seen = [event async for event in agent.send(agent.create_session(), "Hi")]
    assert (seen[-1].message.endswith(UNVERIFIED), len(up.requests)) == (True, 4)


@pytest.mark.parametrize("depth", [150, 600, 900])
async def test_arguments_that_are_too_deep_are_not_asked_for_again(up, depth):
    function = {"name": "f", "arguments": '{"a":' * depth + "1" + "}" * depth}
    delta = {"tool_calls": [{"id": "a", "function": function}]}
    up.script(Reply([sse([{"choices": [{"delta": delta, "finish_reason": "tool_calls"}]}])]))
    async with Agent(HttpModel("m", base_url=up.url), limits=Limits(retry_backoff=0)) as agent:
        seen = [event async for event in agent.send(agent.create_session(), "Hi")]
    assert seen[-1].message == "invalid: the reply is nested more than 100 deep"
    assert len(up.requests) == 1
