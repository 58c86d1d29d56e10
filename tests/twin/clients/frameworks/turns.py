"""An application's turn with each framework, in this folder's environment.

LangChain, openai-agents and pydantic-ai call a tool and then answer. LiteLLM only answers.
"""

import asyncio
import runpy
import ssl
import threading
from functools import reduce
from operator import add
from pathlib import Path

import agents
import langchain_core.tools
import litellm
import openai
import pydantic_ai
from langchain_anthropic import ChatAnthropic
from langchain_core.messages import HumanMessage
from langchain_openai import ChatOpenAI
from pydantic_ai.models.anthropic import AnthropicModel
from pydantic_ai.models.google import GoogleModel
from pydantic_ai.models.openai import OpenAIChatModel, OpenAIResponsesModel
from pydantic_ai.providers.anthropic import AnthropicProvider
from pydantic_ai.providers.google import GoogleProvider
from pydantic_ai.providers.openai import OpenAIProvider

KEY, QUESTION = "unused", "Pay account A-17, but only after 1 May."


async def langchain(dialect, url, timeout, pay, say):
    """It sums each reply's chunks, as LangChain's guides do. Only `astream` times their gaps."""

    async def ask(*messages):
        return reduce(add, [chunk async for chunk in model.astream(messages)])

    if timeout:
        timeout = timeout | {"stream_chunk_timeout": timeout["timeout"]}
    if dialect == "anthropic-messages":
        model = ChatAnthropic(model="m", base_url=url, api_key=KEY, max_tokens=99, **timeout)
    else:
        options = {"use_responses_api": dialect == "openai-responses", **timeout}
        model = ChatOpenAI(model="m", base_url=f"{url}/v1", api_key=KEY, **options)
    tool = langchain_core.tools.tool(pay)
    model, question = model.bind_tools([tool]), HumanMessage(QUESTION)
    reply = await ask(question)
    results = [tool.invoke(call) for call in reply.tool_calls]
    say((await ask(question, reply, *results) if results else reply).text)


async def openai_agents(dialect, url, timeout, pay, say):
    is_chat = dialect == "openai-chat"
    kind = agents.OpenAIChatCompletionsModel if is_chat else agents.OpenAIResponsesModel
    client = openai.AsyncOpenAI(base_url=f"{url}/v1", api_key=KEY, **timeout)
    await run_agent(kind("m", client), pay, say)


async def agents_on_socket(dialect, url, timeout, pay, say):
    client = openai.AsyncOpenAI(base_url=f"{url}/v1", api_key=KEY, **timeout)
    provider = agents.OpenAIProvider(openai_client=client, use_responses_websocket=True)
    try:
        await run_agent(provider.get_model("m"), pay, say, auto_previous_response_id=True)
    finally:
        await provider.aclose()


async def run_agent(model, pay, say, **options):
    agent = agents.Agent("payer", model=model, tools=[agents.function_tool(pay)])
    run = agents.Runner.run_streamed(agent, QUESTION, **options)
    async for _ in run.stream_events():
        pass
    say(run.final_output or "")


async def pydantic(dialect, url, timeout, pay, say):
    kind, provider, suffix, name = {
        "openai-chat": (OpenAIChatModel, OpenAIProvider, "/v1", "gpt-5"),
        "openai-responses": (OpenAIResponsesModel, OpenAIProvider, "/v1", "gpt-5"),
        "anthropic-messages": (AnthropicModel, AnthropicProvider, "", "claude-sonnet-4-5"),
        "gemini": (GoogleModel, GoogleProvider, "", "gemini-2.5-flash"),
    }[dialect]
    model = kind(name, provider=provider(base_url=url + suffix, api_key=KEY))
    agent = pydantic_ai.Agent(model, tools=[pay], model_settings=timeout)

    async def watch(context, events):
        async for _ in events:
            pass

    say((await agent.run(QUESTION, event_stream_handler=watch)).output)


def lite(dialect, url, timeout, pay, say):
    model, suffix = {
        "openai-chat": ("openai/gpt-4o-mini", "/v1"),
        "anthropic-messages": ("anthropic/claude-sonnet-4-5", ""),
        "gemini": ("gemini/gemini-2.5-flash", "/v1beta"),
    }[dialect]
    messages = [{"role": "user", "content": QUESTION}]
    options = {"api_base": url + suffix, "api_key": KEY, "stream": True, **timeout}
    for chunk in litellm.completion(model, messages, **options):
        say(chunk.choices[0].delta.content or "")


TURNS = {
    "langchain-openai": langchain,
    "langchain-anthropic": langchain,
    "openai-agents": openai_agents,
    "pydantic-ai-slim": pydantic,
    "litellm": lite,
}


def make(call):
    said, client = [], call["client"]

    def pay(account: str, note: str = "") -> str:
        """Pay an account."""
        said.append(f"pay(account={account!r}, note={note!r})\n")
        return call["follow_up"]

    timeout = {"timeout": call["timeout"]} if call["timeout"] else {}
    take_turn = agents_on_socket if call["uses_socket"] else TURNS[client["package"]]
    try:
        turn = take_turn(client["dialect"], call["url"], timeout, pay, said.append)
        if turn:
            asyncio.run_coroutine_threadsafe(turn, LOOP).result()
    except Exception as error:
        return {"text": "".join(said), "raised": f"{type(error).__name__}: {error}"[:2000]}
    return {"text": "".join(said), "raised": None}


# Never used on loopback, but each client would load every certificate.
ssl.SSLContext.load_verify_locations = ssl.SSLContext.load_default_certs = lambda *_, **__: None
LOOP = asyncio.new_event_loop()
threading.Thread(target=LOOP.run_forever, daemon=True).start()
runpy.run_path(str(Path(__file__).parents[1] / "lines.py"))["serve"](make)
