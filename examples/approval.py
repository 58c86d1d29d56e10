"""A tool that waits for a person. Meanwhile the turn is only JSON, which any process can resume."""

import asyncio
import json

from lastword_harness import Agent, load_session, tool
from lastword_harness.testing import Say, ScriptedModel


@tool(needs_approval=True)
def refund(order: int) -> str:
    """Pay an order's price back."""
    print(f"Refunding order {order}")
    return "Refunded."


model = ScriptedModel(Say(calls=[("refund", {"order": 42})]), "Your money is on its way.")
agent = Agent(model, tools=[refund])


async def main() -> None:
    result = await agent.ask("Please refund order 42.")
    [call] = result.waiting
    stored = json.dumps(result.session)
    print(f"Waiting: {call['name']} {call['input']}")

    result = await agent.resume(load_session(stored), {call["id"]: True}).result()
    print(result.text)


asyncio.run(main())
