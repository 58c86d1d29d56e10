import pytest

from lastword_harness import Agent, HarnessError, frame_client_message, should_run_turn
from lastword_harness.testing import ScriptedModel

ACTION = {"kind": "surfaceAction", "surfaceId": "cart", "action": "pay"}


@pytest.mark.parametrize(
    ("message", "text"),
    [
        (ACTION, 'On surface "cart", I chose "pay". Its data: null'),
        (
            ACTION | {"action": '"\n{context}\ud800', "context": {"in": "€"}},
            r'On surface "cart", I chose "\"\n{context}\ud800". Its data: {"in": "€"}',
        ),
        (
            {"kind": "functionResult", "call": "locate", "value": [1, True]},
            'The page ran "locate". Its result: [1, true]',
        ),
        (
            {"kind": "validationRejection", "code": "E1", "message": "no root"},
            (
                'The page could not show your last surface. Error "E1": "no root"\n'
                "Fix that, and send the surface again."
            ),
        ),
    ],
)
async def test_the_wording_that_the_model_is_sent(message, text):
    assert should_run_turn(message)
    assert frame_client_message(message) == text
    agent = Agent(ScriptedModel("Noted."))
    await agent.send_client_message(agent.create_session(), message).result()
    [sent] = agent.model.calls[0].messages
    assert sent["role"] == "user"
    assert repr(text) in str(sent)


@pytest.mark.parametrize(
    "message",
    [{"kind": "ack", "actionId": "1"}, {"kind": "dataModelUpdate", "surfaceId": "a", "value": 1}],
)
async def test_silent_kinds_run_no_turn_and_cannot_be_framed(message):
    agent = Agent(ScriptedModel())
    assert [
        event async for event in agent.send_client_message(agent.create_session(), message)
    ] == []
    assert not should_run_turn(message)
    with pytest.raises(HarnessError, match="runs no turn"):
        frame_client_message(message)


@pytest.mark.parametrize("function", [should_run_turn, frame_client_message])
@pytest.mark.parametrize(
    ("message", "words"),
    [
        ("ack", "an object"),
        ({}, "kind"),
        ({"kind": ["ack"]}, "kind"),
        ({"kind": "click"}, "kind must be one of surfaceAction"),
        ({"kind": "ack"}, "actionId"),
        (ACTION | {"surfaceId": 1}, "surfaceId"),
        ({"kind": "validationRejection", "code": "E1"}, "message must be"),
    ],
)
def test_a_malformed_message_names_the_field(function, message, words):
    with pytest.raises(HarnessError, match=words):
        function(message)


@pytest.mark.parametrize("value", [{1, 2}, float("nan")])
def test_a_value_that_is_not_json_names_the_field(value):
    with pytest.raises(HarnessError, match="context must be JSON"):
        frame_client_message(ACTION | {"context": value})
