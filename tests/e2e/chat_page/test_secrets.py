"""What is typed into an obscured field reaches the tool, and nothing else."""

import pytest
from playwright.sync_api import expect

from tests.e2e.chat_page.forms import bound, column, draws, last_heard, part, pressing
from tests.e2e.chat_page.steps import (
    before_and_after_a_reload,
    calls,
    finished,
    says,
    send,
    verdict,
    waiting,
)
from tests.e2e.pages import button

pytestmark = pytest.mark.slow
PIN = str(9973 * 80_417_263)  # the locker opens for any multiple
HELD = """() => JSON.stringify([
  document.documentElement.outerHTML,
  [...document.querySelectorAll("input, textarea")].map((field) => field.value),
  { ...localStorage },
  { ...sessionStorage },
])"""


@pytest.mark.parametrize("tool", ["unlock", "hand_over"], ids=["at once", "after staff"])
def test_a_pin_reaches_its_tool_and_nothing_else(sign_in, staffed_site, up, tool):
    form = column(
        part("Pin", "TextField", label="PIN", value=bound("/pin"), variant="obscured"),
        part("Door", "TextField", label="Door", value=bound("/door")),
        *pressing("Open", {"pin": bound("/pin"), "door": bound("/door")}),
    )
    up.script(draws(*form), says("Type it."), calls(tool, pin="[secret:pin]"), says("There."))
    page = sign_in("buyer", "buyer")

    def places():
        files = [file for file in staffed_site.folder.rglob("*") if file.is_file()]
        assert any(b"Left one" in file.read_bytes() for file in files)  # so they have the database
        yield from ((file.name, file.read_bytes().decode("latin-1")) for file in files)
        yield from (("provider", request.body.decode()) for request in up.requests)
        yield "page", page.evaluate(HELD)

    button(page, "locker").click()
    send(page)
    finished(page)
    page.get_by_label("PIN").fill(PIN)
    page.get_by_label("Door").fill("Left one")
    button(page, "Open").click()
    if tool == "hand_over":
        expect(verdict(page)).to_have_text("Waiting for staff")
        staff = sign_in("clerk", "staff")
        waiting(staff).get_by_role("link").click()
        expect(staff.get_by_label("Door")).to_have_value("Left one")
        assert [name for name, text in places() if PIN in text] == []
        assert PIN not in staff.evaluate(HELD)
        button(staff, "Approve").click()
        expect(staff.get_by_role("dialog")).to_contain_text("opened")
        assert PIN not in staff.evaluate(HELD)
    for _ in before_and_after_a_reload(page):
        expect(page.locator(".blocks > .markdown").last).to_have_text("There.")
        expect(page.locator(".question").last).to_contain_text("[secret:pin]")
        expect(page.get_by_label("Door")).to_be_disabled()
        assert [name for name, text in places() if PIN in text] == []
    assert last_heard(up) == "opened"
    button(page, "Use again").click()
    expect(page.get_by_label("PIN")).to_have_value("")
