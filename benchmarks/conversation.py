"""One streamed tool conversation, many times, in either library's own environment.

python conversation.py LIBRARY BASE_URL PROMPT WORD
"""

import asyncio
import json
import sys
import time

TURNS = 20
library, base_url, prompt, word = sys.argv[1:]
looks = []


async def look():
    """Looks something up."""
    looks.append(1)
    return "found"


def ours():
    from lastword_harness import Agent, HttpModel, events

    agent = Agent(HttpModel("m", base_url=base_url), tools=[look])

    async def turn():
        stream = agent.send(agent.create_session(), prompt)
        return "".join([event.text async for event in stream if isinstance(event, events.Text)])

    return turn


def theirs():
    from pydantic_ai import Agent
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.providers.openai import OpenAIProvider

    provider = OpenAIProvider(base_url=base_url, api_key="-")
    agent = Agent(OpenAIChatModel("m", provider=provider), tools=[look])

    async def turn():
        async with agent.run_stream(prompt) as run:
            return "".join([delta async for delta in run.stream_text(delta=True, debounce_by=None)])

    return turn


async def main():
    turn = ours() if library == "the harness" else theirs()
    await turn()
    began = time.process_time()
    words = min([(await turn()).count(word) for _ in range(TURNS)])
    seconds = (time.process_time() - began) / TURNS
    print(json.dumps({"seconds": seconds, "words": words, "tool_ran": len(looks) == TURNS + 1}))


asyncio.run(main())
