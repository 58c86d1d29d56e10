"""An agent with one tool, made from a typed function."""

from lastword_harness import Agent
from lastword_harness.testing import Say, ScriptedModel


def lookup_order(number: int) -> dict[str, str]:
    """Find out where an order is.

    Args:
        number: The order's number.
    """
    return {"status": "shipped" if number == 42 else "unknown"}


# With a key, pass "PROVIDER/MODEL" in place of the script.
model = ScriptedModel(Say(calls=[("lookup_order", {"number": 42})]), "It has shipped.")
agent = Agent(model, prompt="You are the support assistant.", tools=[lookup_order])

result = agent.ask_sync("Where is order 42?")
for message in result.session["messages"]:
    print(f"{message['role']}: {message['content']}")
