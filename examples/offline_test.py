"""Test your own agent with no key and no network: swap its model for a script."""

from dataclasses import replace

from lastword_harness import Agent, Limits
from lastword_harness.testing import Say, ScriptedModel

cancelled: list[int] = []


def cancel_order(number: int) -> str:
    """Cancel an order."""
    cancelled.append(number)
    return "Cancelled."


agent = Agent("openai/gpt-5", prompt="You are the support assistant.", tools=[cancel_order])


def test_a_cut_stream_cancels_no_order() -> None:
    model = ScriptedModel(
        Say(calls=[("cancel_order", {"number": 4})], outcome="transport_closed"),
        Say(calls=[("cancel_order", {"number": 42})]),
        "Done.",
    )
    replace(agent, model=model, limits=Limits(retry_backoff=0)).ask_sync("Cancel order 42.")

    assert cancelled == [42]
    assert model.calls[0].system_text == "You are the support assistant."


if __name__ == "__main__":
    test_a_cut_stream_cancels_no_order()
    print("Passed.")
