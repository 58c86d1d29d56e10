"""The servers behind the pages of tests/node/frontends, and a user in front of them.

`isolation.run` starts this module with the paths of the programs, and it runs the cases.
"""

import json
import os
import subprocess
import sys
import time
from contextlib import contextmanager, redirect_stdout
from pathlib import Path

import jwt
import pytest
from playwright.sync_api import expect

from lastword_harness import ToolContext
from tests.support import node, programs
from tests.support.ports import free_port
from tests.support.service import Service

SECRET = "s" * 32
NO_TELEMETRY = {"COPILOTKIT_TELEMETRY_DISABLED": "true", "DO_NOT_TRACK": "1"}
CATALOG = "https://a2ui.org/specification/v0_9/basic_catalog.json"
AGENT = """
[agents.{name}]
model = "shop/m"
prompt = "You are the shop's assistant."
tools = ["{here}:offer", "{here}:confirm", "{here}:sign_in", "{here}:pay", "{shop}:refund"]
retries = 1
require_claims = {{ site = "shop" }}
{extra}
"""
PICK = '{ name = "pick", input_schema = { type = "object", required = ["order"] } }'
AGENTS = {
    "default": "",
    "careful": 'needs_approval = ["refund"]',
    "reserved": 'approvers = { refund = { role = "staff" } }',
    "open": "page_tools = true\npage_context = true",
    "open-careful": 'page_tools = true\nneeds_approval = ["refund"]',
    "guarded": f'needs_approval = ["pick", "pay"]\nbrowser_tools = [{PICK}]',
    "boss": 'delegates = ["mixed"]',
    "mixed": 'needs_approval = ["pay"]\napprovers = { refund = { role = "staff" } }',
}


def offer(order: int, context: ToolContext):
    """Show a button that pays for an order."""
    action = {"event": {"name": "pay", "context": {"order": order}}}
    components = [
        {"id": "root", "component": "Column", "children": ["status", "pay"]},
        {"id": "status", "component": "Text", "text": "Unpaid"},
        {"id": "pay", "component": "Button", "child": "label", "action": action},
        {"id": "label", "component": "Text", "text": "Pay now"},
    ]
    _draw(context, "createSurface", catalogId=CATALOG)
    _draw(context, "updateComponents", components=components)
    return "Shown."


def confirm(order: int, context: ToolContext):
    """Change the surface that `offer` showed."""
    status = {"id": "status", "component": "Text", "text": "Paid in full"}
    _draw(context, "updateComponents", components=[status])
    return "Changed."


def sign_in(context: ToolContext):
    """Show a form that asks for a PIN."""
    action = {"event": {"name": "sign", "context": {"code": {"path": "/pin"}}}}
    field = {"label": "PIN", "variant": "obscured", "value": {"path": "/pin"}}
    components = [
        {"id": "root", "component": "Column", "children": ["pin", "sign"]},
        {"id": "pin", "component": "TextField", **field},
        {"id": "sign", "component": "Button", "child": "label", "action": action},
        {"id": "label", "component": "Text", "text": "Sign"},
    ]
    _draw(context, "createSurface", catalogId=CATALOG)
    _draw(context, "updateComponents", components=components)
    return "Shown."


def pay(order: int, context: ToolContext, pin: str = ""):
    """Pay for an order."""
    with Path(os.environ["LEDGERS"], context.data.id).open("a") as paid:
        paid.write(f"{order} {pin}".strip() + "\n")
    return {"paid": order}


def _draw(context, operation, **fields):
    line = {"version": "v0.9", operation: {"surfaceId": "card", **fields}}
    context.surface("card", json.dumps(line))


def token(user, **claims):
    return jwt.encode(
        {"sub": user, "site": "shop", "exp": time.time() + 3600, **claims}, SECRET, "HS256"
    )


@contextmanager
def servers(provider, folder):
    """Lastword, and the URL of the site."""
    routes = Path("/proc/net/route").read_text().splitlines()[1:]
    assert routes == [], "run tests/e2e/test_frontends.py, which shuts out the network"
    port = free_port()
    site = f"http://127.0.0.1:{port}"
    config = f'jwt_secret = "{SECRET}"\nallowed_origins = ["{site}"]\nretry_backoff = 0.001\n'
    config += f'[upstreams.shop]\nbase_url = "{provider.url}"\n'
    modules = {"here": "tests.e2e.frontends.rig", "shop": "tests.e2e.shop_agent"}
    config += "".join(AGENT.format(name=n, extra=extra, **modules) for n, extra in AGENTS.items())
    env = {"PYTHONPATH": str(programs.ROOT), "LEDGERS": str(folder)}
    database = f"sqlite:///{folder}/sessions.db"
    with Service("--database", database, upstream=provider.url, config=config, env=env) as service:
        command = [programs.require("node"), "site.js", str(port), service.url, *AGENTS]
        with subprocess.Popen(
            command, cwd=node.FRONTENDS, env=NO_TELEMETRY, stdout=subprocess.PIPE, text=True
        ) as process:
            try:
                assert "ready\n" in process.stdout
                yield service, site
            finally:
                process.kill()


class AssistantUi:
    """What a user does in a page, and what they see."""

    def __init__(self, page):
        self.page = page
        self.asked = page.locator(".user .text")
        self.replies = page.locator(".assistant .text")
        self.calls = page.locator(".call")
        self.card = page.locator(".about")

    def say(self, text):
        self.page.get_by_placeholder("Type a message").fill(text)
        self.page.keyboard.press("Enter")

    def press(self, name, at=-1):
        self.page.get_by_role("button", name=name).nth(at).click()

    def attach(self, name, media_type, data):
        with self.page.expect_file_chooser() as chooser:
            self.press("Attach")
        chooser.value.set_files({"name": name, "mimeType": media_type, "buffer": data})
        expect(self.page.get_by_text(name)).to_be_visible()

    def stop(self):
        self.press("Stop")

    def edit(self, at, text):
        self.press("Edit", at)
        self.page.get_by_label("Edited").fill(text)
        self.press("Save")

    def sees(self, *replies):
        """These replies and no others, once the run has ended."""
        expect(self.replies).to_have_text(replies)
        expect(self.page.locator("progress")).to_have_count(0)
        expect(self.replies).to_have_text(replies)


class CopilotKit(AssistantUi):
    def __init__(self, page):
        super().__init__(page)
        self.asked = page.get_by_test_id("copilot-user-message")
        self.replies = page.get_by_test_id("copilot-assistant-message").locator("p:not(.call)")

    def say(self, text):
        self.page.get_by_test_id("copilot-chat-textarea").fill(text)
        self.page.get_by_test_id("copilot-send-button").click()

    def attach(self, name, media_type, data):
        file = {"name": name, "mimeType": media_type, "buffer": data}
        self.page.locator("input[type=file]").set_input_files(file)
        queue = self.page.get_by_test_id("copilot-attachment-queue")
        expect(queue.get_by_text(name).or_(queue.get_by_alt_text(name))).to_be_visible()

    def stop(self):
        self.page.get_by_test_id("copilot-send-button").click()

    def edit(self, at, text):
        self.page.once("dialog", lambda dialog: dialog.accept(text))
        self.asked.nth(at).hover()
        self.asked.nth(at).get_by_test_id("copilot-edit-button").click()


USERS = {"ai-sdk": AssistantUi, "ag-ui": AssistantUi, "copilotkit": CopilotKit}
PAGES = USERS | {"use-chat": AssistantUi}  # which has the same marks


if __name__ == "__main__":
    folders = [str(Path(program).parent) for program in json.load(sys.stdin)]
    os.environ |= {"PATH": os.pathsep.join([*folders, os.defpath]), "REQUIRE_PROGRAMS": "1"}
    cases = Path(__file__).with_name("cases.py")
    with redirect_stdout(sys.stderr):
        status = pytest.main([str(cases), "-q", "-n", "0", "--maxfail", "3"])
    print(int(status))
    sys.exit(status)
