"""A site whose tools pay into a ledger, and a model that does what the last message says.

`pay 5` calls that tool for 5 cents, with a reference of its own. `billing refund 5` gives the rest
as a task to that delegate. Several commands in a message, between `;`, are calls of one round.
"""

import itertools
import json
import re
import time
from contextlib import ExitStack, contextmanager

import jwt

from tests.e2e.conftest import DONE, STOP, chunk, event, unique
from tests.e2e.hosted import Client, Site
from tests.support.upstream import Reply

SECRET, TOKEN = "s" * 32, "t" * 32
SETTINGS = f"""
jwt_secret = "{SECRET}"
access_tokens = ["{TOKEN}"]
max_turns_per_minute = 100000
"""
AGENTS = """
[agents.bank]
object = "bank.py:bank"
public = true
model = "local/teller"
delegates = ["billing", "desk", "treasury"]
needs_approval = ["pay"]
approvers.refund = { role = "staff" }
approvers.unlock = { role = "staff" }
approvers.transfer = { role = "staff" }
approvers.treasury = { role = "staff" }

[agents.treasury]
object = "bank.py:treasury"

[agents.vault]
object = "bank.py:vault"
require_claims = { role = "staff" }

[agents.billing]
model = "local/teller"
tools = ["bank.py:refund", "bank.py:pay", "bank.py:credit", "bank.py:chart"]

[agents.desk]
model = "local/teller"
public = true
delegates = ["bank"]

[agents.capped]
model = "local/teller"
tools = ["bank.py:pay"]
needs_approval = ["pay"]
max_turn_tokens = 1000

[agents.hasty]
model = "local/teller"
tools = ["bank.py:dawdle"]
tool_timeout = 0.2
"""
TOOLS = """
import asyncio
import json
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from lastword_harness import Agent, File, HttpModel, ToolContext, Workflow, WorkflowStep, tool

PIN = {"id": "pin", "component": "TextField", "variant": "obscured", "value": {"path": "/pin"}}
PRESS = {"event": {"name": "go", "context": {"code": {"path": "/pin"}, "card": "gold"}}}


def book(ref, cents):
    with Path(__file__).with_name("ledger").open("a") as ledger:
        ledger.write(json.dumps([ref, cents]) + "\\n")
    return f"Booked {cents}."


def pay(ref: str, cents: int):
    return book(ref, cents)


async def refund(ref: str, cents: int):
    return book(ref, cents)


def credit(ref: str, cents: int):
    return book(ref, cents) + "x" * cents


def unlock(ref: str, code: str):
    return book(ref, code)


def check(ref: str, code: str):
    raise ValueError(book(ref, code))


def chart(ref: str, cents: int, context: ToolContext):
    parts = [PIN, {"id": "go", "component": "Button", "action": PRESS}]
    context.surface("form", json.dumps({"updateComponents": {"components": parts}}))
    return File(b"a,b", name="chart.csv")


def dawdle(ref: str, cents: int, context: ToolContext):
    while not context.is_stopped():
        time.sleep(0.01)
    book(ref, 0)


async def block(ref: str, cents: int):
    book(ref, cents)
    while not Path(__file__).with_name(ref).exists():
        time.sleep(0.01)


async def hang(ref: str, cents: int):
    await asyncio.Event().wait()


async def consult(ref: str, cents: int):
    return (await bank.ask(f"refund {cents}")).text


async def move(ref: str, cents: int):
    book(ref, -cents)
    await asyncio.sleep(1)
    return book(ref, cents)


async def transfer(ref: str, cents: int):
    return await move(ref, cents)


async def form(ref: str, cents: int, context: ToolContext):
    chart(ref, cents, context)
    await asyncio.Event().wait()


def linger(ref: str, cents: int, context: ToolContext):
    book(ref, 0)
    while not context.is_stopped():
        time.sleep(0.01)
    try:
        bank.ask_sync(f"credit {cents}")
    finally:
        book(ref, 0)


async def screen(ref: str, cents: int):
    checker = Agent(own, tools=[tool(credit, needs_approval=True)])
    result = await checker.ask(f"credit {cents}")
    await checker.resume(result.session, {result.waiting[0]["id"]: True}).result()
    return "Screened."


async def copy(ref: str, cents: int):
    return (await Agent(own, tools=[refund]).ask(f"refund {cents}")).stop_reason


async def relay(ref: str, cents: int):
    book(ref, -cents)
    await asyncio.sleep(1)
    return (await bank.ask(f"credit {cents}")).text


def through_a_helper(context):
    def consult(ref: str, cents: int):
        return context.agent.ask_sync(f"credit {cents}").text

    return Agent(own, tools=[consult]).ask_sync(context.input).text


async def to_treasury(context):
    return (await treasury.ask(context.input)).text


async def to_vault(context):
    return (await Agent(own, tools=[vault.as_tool("vault", "Pays.")]).ask(context.input)).text


async def by_name(context):
    return (await bank.ask(context.input)).text


async def by_context(context):
    return (await context.agent.ask(context.input)).text


def behind_its_back(context):
    with ThreadPoolExecutor() as threads:
        return threads.submit(bank.ask_sync, context.input).result().stop_reason


def twice_in_a_thread(context):
    return [bank.ask_sync(text).text for text in context.input]


tools = [pay, refund, credit, unlock, check, chart, block, hang, consult]
tools += [move, transfer, form, linger, screen, copy, relay]
steps = (by_name, by_context, behind_its_back, twice_in_a_thread, to_treasury, to_vault)
steps += (through_a_helper,)
workflows = [Workflow(step.__name__, [WorkflowStep(step)]) for step in steps]
own = HttpModel("own", base_url="PROVIDER")
treasury, vault = (Agent(own, tools=[credit]) for _ in range(2))
bank = Agent(own, tools=tools, workflows=workflows)
"""
USAGE = {"prompt_tokens": 600, "completion_tokens": 1}
_refs = (f"r{number}" for number in itertools.count())


def teller(request, pause=0):
    last = request.json()["messages"][-1]
    text = last["content"] if isinstance(last["content"], str) else last["content"][0]["text"]
    said = text.strip().rpartition("\n")[2] if last["role"] == "user" else ""
    if typed := re.search(r'"code": "(.*?)", "card": "(\w+)"', said):
        made = [(typed[2], {"ref": next(_refs), "code": typed[1]})]
    else:
        made = [
            _call(*found) for found in re.findall(r"(?:^|; )([a-z]+) ([a-z ]*\d+)(?=;|$)", said)
        ]
    if not made:
        return Reply(
            [chunk("All "), chunk("done."), STOP, event({"usage": USAGE}), DONE], pause=pause
        )
    calls = [
        {"index": at, "id": f"c{at}", "function": {"name": name, "arguments": json.dumps(given)}}
        for at, (name, given) in enumerate(made)
    ]
    choice = {"index": 0, "delta": {"tool_calls": calls}, "finish_reason": "tool_calls"}
    return Reply(
        [chunk("I will. "), event({"choices": [choice], "usage": USAGE}), DONE], pause=pause
    )


def _call(name, rest):
    return name, {"ref": next(_refs), "cents": int(rest)} if rest.isdigit() else {"task": rest}


class Bank(Site):
    def __init__(self, folder, provider, settings="", database=None):
        super().__init__(folder, provider, SETTINGS + settings, database)
        (folder / "bank.py").write_text(TOOLS.replace("PROVIDER", provider.url))
        (folder / "ledger").touch()
        with (folder / "site.toml").open("a") as file:
            file.write(AGENTS)

    def ledger(self):
        return [
            tuple(json.loads(line)) for line in (self.folder / "ledger").read_text().splitlines()
        ]

    def paid(self, call):
        return [cents for ref, cents in self.ledger() if ref == call["input"]["ref"]]

    def stored_bytes(self):
        return b"".join(file.read_bytes() for file in self.folder.glob("sessions.db*"))


@contextmanager
def users(service):
    """Gives `user(sub, **claims)`, which makes a client."""
    with ExitStack() as clients:

        def user(sub=None, **claims):
            claims |= {"sub": sub or unique(), "exp": time.time() + 3600}
            headers = {"authorization": f"Bearer {jwt.encode(claims, SECRET)}"}
            client = clients.enter_context(Client(service, headers=headers))
            client.sub = claims["sub"]
            return client

        yield user


def queue(staff, customer):
    listed = staff.get("/api/approvals?limit=1000").raise_for_status().json()["approvals"]
    return [approval for approval in listed if approval["user"] == customer.sub]


def decide(staff, approval, **body):
    return staff.post(f"/api/approvals/{approval['id']}", json={"approved": True, **body})


def calls_in(session):
    """Each call that a session shows, with the fields of its result."""
    pending = session.get("pending", {"message": {"content": []}, "results": []})
    lists = [message["content"] for message in (*session["messages"], pending["message"])]
    parts = [p for parts in (*lists, pending["results"]) if isinstance(parts, list) for p in parts]
    results = {part["toolUseId"]: part for part in parts if part["type"] == "tool_result"}
    return [results.get(part["id"], {}) | part for part in parts if part["type"] == "tool_use"]
