"""What the package promises: its names, and the seam for a model of one's own."""

import pickle

import pytest

import lastword_harness
from lastword_auditor import Outcome
from lastword_harness import (
    Agent,
    HarnessError,
    HttpModel,
    Model,
    ModelOptions,
    Reply,
    TurnError,
    testing,
)


class Fixed(Model):
    def __init__(self, outcome):
        self.outcome = outcome

    async def reply(self, request, on_delta):
        await on_delta("text", "It is")
        return Reply(outcome=self.outcome, parts=[{"type": "text", "text": "It is"}])


def test_the_exported_names():
    assert " ".join(lastword_harness.__all__) == (
        "Agent Failure File HarnessError HttpModel Integration Integrations Layer Limits McpServer "
        "Model ModelOptions ModelRequest OnDelta Profile Reply Resource Result Session Tool "
        "ToolContext ToolError Turn TurnContext TurnError Workflow WorkflowContext WorkflowResult "
        "WorkflowStep create_session events frame_client_message http_tool load_session reduce "
        "reduce_all should_run_turn tool trim_oldest"
    )
    assert all(hasattr(lastword_harness, name) for name in lastword_harness.__all__)
    assert testing.__all__ == ["Say", "ScriptedModel"]


async def test_a_models_outcome_may_be_a_plain_string():
    result = await Agent(Fixed("completed")).ask("Hi")
    assert (result.text, result.stop_reason) == ("It is", "completed")


@pytest.mark.parametrize(
    "outcome", ["transport_closed", "timeout", "invalid", "error", "cancelled"]
)
async def test_a_broken_reply_that_names_no_failure_is_still_no_answer(outcome):
    with pytest.raises(TurnError) as raised:
        await Agent(Fixed(Outcome(outcome))).ask("Hi")
    assert raised.value.outcome == outcome
    assert raised.value.session["messages"] == [{"role": "user", "content": "Hi"}]


def test_a_stop_sequence_is_not_taken_letter_by_letter():
    with pytest.raises(HarnessError, match="stop must be a list"):
        ModelOptions(stop="END")


@pytest.mark.parametrize(
    ("name", "value"),
    [("timeout", 0), ("timeout", "9"), ("stop_reasons", {"done": "fine"})],
)
def test_a_bad_argument_of_a_model_is_refused_at_once(name, value):
    with pytest.raises(HarnessError, match=name):
        HttpModel("m", base_url="http://127.0.0.1:8081", **{name: value})


def test_a_turns_error_can_cross_to_another_process():
    error = TurnError("cut", Outcome.TIMEOUT, {"id": "s", "messages": []})
    arrived = pickle.loads(pickle.dumps(error))
    assert (str(arrived), vars(arrived)) == ("cut", vars(error))
