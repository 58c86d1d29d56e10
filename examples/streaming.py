"""Show an answer as it comes. The first stream is cut, so its draft is withdrawn."""

import asyncio

from lastword_harness import Agent, events
from lastword_harness.testing import Say, ScriptedModel

model = ScriptedModel(Say("The capital of", outcome="transport_closed"), "It is Oslo.")


async def main() -> None:
    async with Agent(model) as agent:
        turn = agent.send(agent.create_session(), "What is the capital of Norway?")
        async for event in turn:
            match event:
                case events.Text(text):
                    print(text, end="", flush=True)
                case events.Discard():
                    print(" [withdrawn]")
                case events.Done(outcome=outcome):
                    print(f" [{outcome}]")
                case events.Error(message):
                    print(f" [failed: {message}]")
        print("Kept:", turn.session["messages"][1:])


asyncio.run(main())
