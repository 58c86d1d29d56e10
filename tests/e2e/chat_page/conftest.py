"""A browser, and a server whose agents have a scripted provider."""

import threading
from contextlib import ExitStack

import pytest

from tests.e2e.chat_page.steps import SECRET, give_token, token_of
from tests.e2e.pages import visit
from tests.support.service import Service

TOOLS = '''
import time

from lastword_harness import Agent, ToolContext, ToolError, Workflow, WorkflowStep

def echo(text: str, context: ToolContext) -> str:
    """Say it back."""
    context.surface("card", f"drawn {text}")
    return f"echoed {text}"

def wait(context: ToolContext) -> str:
    """Go on until the call has ended."""
    while True:
        context.surface("clock", "tick")
        time.sleep(1)

def fail() -> str:
    """Go wrong."""
    raise ToolError("Out of stock.")

def draw(lines: list[str], context: ToolContext) -> str:
    """Show a surface."""
    for line in lines:
        context.surface("form", line)
    return "drawn"

def refund(order: int) -> str:
    """Pay back."""
    return f"refunded {order}"

def unlock(pin: str) -> str:
    """Open the locker."""
    return "opened" if pin.isdigit() and int(pin) % 9973 == 0 else "shut"

def hand_over(pin: str, context: ToolContext) -> str:
    """Open the locker, with staff at hand."""
    context.surface("slip", "handed over")
    return unlock(pin)

async def tidy(context):
    return "tidied"

patient = Agent("local/patient", workflows=[Workflow("tidy", [WorkflowStep(tidy)])])
'''
CONFIG = """
[upstreams.local]
base_url = "{url}"

[agents.default]
model = "local/usual"
tools = ["{tools}:echo", "{tools}:refund", "{tools}:wait", "{tools}:fail", "{tools}:draw"]
needs_approval = ["refund"]
browser_tools = [{{ name = "locate", description = "Pin", input_schema = {{ type = "object" }} }}]
retries = 0
max_tool_rounds = 3

[agents.hasty]
model = "local/hasty"
tools = ["{tools}:wait"]
tool_timeout = 0.1

[agents.patient]
object = "{tools}:patient"
model = "local/patient"
retries = 1

[agents.locker]
model = "local/locker"
tools = ["{tools}:draw", "{tools}:unlock", "{tools}:hand_over"]
approvers = {{ hand_over = {{ role = "staff" }} }}

[agents.typed]
model = "local/typed"
output = {{ type = "object" }}
"""
RESERVED = 'approvers = { refund = { role = "staff" } }'


@pytest.fixture(scope="module")
def config(provider, tmp_path_factory):
    tools = tmp_path_factory.mktemp("agent") / "page_tools.py"
    tools.write_text(TOOLS)
    return CONFIG.format(url=provider.url, tools=tools.as_posix())


@pytest.fixture(scope="module")
def site(provider, config):
    with Service(upstream=provider.url, config=config) as service:
        yield service


@pytest.fixture
def page(browser, site):
    with visit(browser, site.url, permissions=["clipboard-read", "clipboard-write"]) as page:
        yield page


@pytest.fixture
def rough_page(browser, site):
    """Some of its requests are meant to fail."""
    with visit(browser, site.url, refusals=True) as page:
        yield page


@pytest.fixture
def staffed_site(provider, config):
    """Its refunds are reserved for staff. Each test has one, and so a queue of its own."""
    config = f'jwt_secret = "{SECRET}"\n' + config.replace('needs_approval = ["refund"]', RESERVED)
    with Service(upstream=provider.url, config=config) as service:
        yield service


@pytest.fixture
def sign_in(browser, staffed_site):
    with ExitStack() as visits:

        def sign_in(sub, role, seconds=600, **options):
            page = visits.enter_context(visit(browser, staffed_site.url, refusals=True, **options))
            give_token(page, token_of(sub, role, seconds))
            return page

        yield sign_in


@pytest.fixture
def gate():
    gate = threading.Event()
    yield gate
    gate.set()
