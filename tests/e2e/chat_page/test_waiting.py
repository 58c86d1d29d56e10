"""A call that waits for staff while the chat goes on."""

import httpx
import pytest
from playwright.sync_api import expect

from tests.e2e.chat_page.steps import (
    before_and_after_a_reload,
    calls,
    finished,
    says,
    send,
    session_of,
    token_of,
    verdict,
    waiting,
)
from tests.e2e.pages import button

pytestmark = pytest.mark.slow


def go_on(page, *texts):
    expect(verdict(page)).to_have_text("Waiting for staff")
    for text in texts:
        send(page, text)
        expect(page.locator(".question").last).to_have_text(text)
        finished(page)


def test_it_outlasts_further_turns_and_its_result_comes_in_its_own(sign_in, up):
    up.script(calls("refund", order=7), *map(says, ("One.", "Two.", "Three.", "Paid.")))
    page, staff = sign_in("buyer", "buyer"), sign_in("clerk", "staff")
    send(page)
    go_on(page, "A", "B", "C")
    first = page.locator(".turn").first
    for _ in before_and_after_a_reload(page):
        expect(first.locator(".state, .verdict")).to_have_text(["Waiting for staff"] * 2)
        expect(page.locator("[aria-current] strong")).to_have_text("Waiting")
    waiting(staff).get_by_role("link").click()
    button(staff, "Approve").click()
    expect(staff.get_by_role("dialog").locator(".state")).to_have_text("Done")
    for _ in before_and_after_a_reload(page):
        expect(first.locator(".state, .verdict")).to_have_text(["Done", "The reply goes on below"])
        expect(page.locator(".turn").last.locator(".markdown")).to_have_text(["Three.", "Paid."])
        expect(page.locator(".question")).to_have_text(["Hello", "A", "B", "C"])


def test_its_owner_withdraws_it_from_a_later_turn(sign_in, up):
    up.script(calls("refund", order=7), says("Noted."))
    page, staff = sign_in("buyer", "buyer"), sign_in("clerk", "staff")
    send(page)
    go_on(page, "A", "B")
    expect(waiting(staff)).to_be_visible()
    button(page, "Withdraw").click()
    for _ in before_and_after_a_reload(page):
        expect(page.locator(".call .state")).to_have_text(["Not run"])
        finished(page)
    expect(waiting(staff)).to_be_hidden()


def test_a_streamed_decision_puts_the_calls_form_in_its_turn(sign_in, staffed_site, up, gate):
    up.script(calls("hand_over", pin="1"), says("Soon."), says("Here", gate))
    page, staff = sign_in("buyer", "buyer"), sign_in("clerk", "staff")
    button(page, "locker").click()
    send(page)
    go_on(page, "A")
    session = f"{staffed_site.url}/api/sessions/{session_of(page)}"
    before = httpx.get(session, headers={"x-lastword-token": token_of("buyer", "buyer")}).json()
    waiting(staff).get_by_role("link").click()
    button(staff, "Approve").click()
    expect(page.locator(".markdown").last).to_have_text("Here")
    at_its_start = before | {"running": True}
    page.route("**/api/sessions/*", lambda route: route.fulfill(json=at_its_start), times=1)
    page.reload()
    for _ in before_and_after_a_reload(page):
        expect(page.locator(".markdown")).to_have_text(["Soon.", "Here"])
        first = page.locator(".turn").first
        expect(first.locator(".state, .surface")).to_have_text(["Done", "handed over"])
