"""A hosted agent for the frontends' tests, and the replies that its provider is scripted with."""

import base64
import json
import threading
from contextlib import contextmanager
from pathlib import Path

from lastword_harness import File, ToolContext
from tests.e2e.conftest import DONE, STOP, chunk, event
from tests.support.service import Service
from tests.support.upstream import Reply, Upstream

PIXEL = (
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADU"
    "lEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="
)
PNG = f"data:image/png;base64,{PIXEL}"
PDF = "data:application/pdf;base64,JVBERi0xLjQK"
LARGE = 1234567890123456789  # JavaScript makes it …6800
CITED = {"url": "https://example.com/terms", "title": "Terms"}
AGENT = """
[agents.{name}]
model = "shop/m"
prompt = "You are the shop's assistant."
tools = [
  "tests.e2e.shop_agent:lookup", "tests.e2e.shop_agent:refund", "tests.e2e.shop_agent:receipt"
]
needs_approval = ["refund", "scan"]
browser_tools = [
  {{ name = "locate", description = "The user's city.", input_schema = {{ type = "object" }} }},
  {{ name = "scan", description = "Use the camera.", input_schema = {{ type = "object" }} }},
]
retries = 1
{extra}
"""
AGENTS = {
    "default": "",
    "modern": "reset_step = true",
    "brief": "max_tool_rounds = 1",
    "boss": 'delegates = ["default"]',
    "typed": 'output = { type = "object", required = ["order"] }',
}


def lookup(order: int, context: ToolContext):
    """Where an order is."""
    context.surface("card", json.dumps({"createSurface": {"surfaceId": "card"}}))
    return {"order": order, "status": "shipped"}


def refund(order: int):
    """Pay an order back."""
    return f"Refunded {order}."


def receipt(order: int):
    """A picture of an order's receipt."""
    return File(base64.b64decode(PIXEL), name="receipt.png")


def note(text: str):
    """Add a note to the customer's file."""
    return text


@contextmanager
def shop(provider, settings="", agents=AGENTS):
    config = f'{settings}\n[upstreams.shop]\nbase_url = "{provider.url}"\n'
    config += "".join(AGENT.format(name=name, extra=extra) for name, extra in agents.items())
    env = {"PYTHONPATH": str(Path(__file__).parents[2])}
    with Service(upstream=provider.url, config=config, env=env) as service:
        yield service


@contextmanager
def gate():
    """An event that holds a reply, and the URL at which a script sets it."""
    opened = threading.Event()
    with Upstream() as server:
        server.script(lambda request: opened.set() or Reply())
        yield opened, server.url


def delta(**fields):
    return event({"object": "chat.completion.chunk", "choices": [{"index": 0, "delta": fields}]})


def says(text, thinking=None, finish="stop"):
    thought = [delta(reasoning_content=thinking)] if thinking else []
    return Reply([*thought, chunk(text), chunk(finish=finish), DONE])


def cites(text, *sources):
    spanned = [{"start_index": 0, "end_index": len(text), **source} for source in sources]
    notes = [{"type": "url_citation", "url_citation": source} for source in spanned]
    return Reply([chunk(text), delta(annotations=notes), STOP, DONE])


def says_slowly(first, held, rest):
    return Reply([chunk(first), held, chunk(rest), STOP, DONE])


def breaks_off(text="Half an ans"):
    return Reply([delta(reasoning_content="Half a tho"), chunk(text)])


def calls(*names):
    """Each call's id is its tool's name."""
    given = dict.fromkeys(["default", "clerk"], '{"task": "Refund 7"}')  # agents, as delegates
    functions = [{"name": name, "arguments": given.get(name, '{"order": 7}')} for name in names]
    made = [{"index": at, "id": f["name"], "function": f} for at, f in enumerate(functions)]
    return Reply([delta(tool_calls=made), chunk(finish="tool_calls"), DONE])


def heard(provider):
    """What the model was last sent after its prompt, as (role, content)."""
    prompt, *messages = provider.requests[-1].json()["messages"]
    assert prompt == {"role": "system", "content": "You are the shop's assistant."}
    return [(message["role"], message.get("content") or "") for message in messages]
