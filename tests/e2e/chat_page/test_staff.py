"""A customer and staff, each on the chat page, with an approval that is reserved."""

import pytest
from playwright.sync_api import expect

from tests.e2e.chat_page.steps import (
    before_and_after_a_reload,
    calls,
    finished,
    says,
    send,
    verdict,
    waiting,
)
from tests.e2e.conftest import unique
from tests.e2e.pages import HOSTILE, PHONE, button

pytestmark = pytest.mark.slow


def test_staff_approve_and_the_customers_page_notices(sign_in, up):
    up.script(calls("refund", order=7), says("It is paid."))
    staff, customer = sign_in(f"sam {HOSTILE}", "staff"), sign_in(f"ann {HOSTILE}", "buyer")
    receipt = {"name": "receipt.html", "mimeType": "text/html", "buffer": HOSTILE.encode()}
    customer.locator("#picker").set_input_files(receipt)
    send(customer, f"Refund me {HOSTILE}")
    expect(verdict(customer)).to_have_text("Waiting for staff")
    for _ in before_and_after_a_reload(customer):
        expect(customer.locator(".call")).to_contain_text("Only staff can decide")
        expect(button(customer, "Approve").or_(waiting(customer))).to_have_count(0)

    waiting(staff).get_by_role("link").click()
    dialog = staff.get_by_role("dialog", name="Approve refund?")
    expect(dialog.locator(".question")).to_have_text(f"Refund me {HOSTILE}")
    expect(dialog.get_by_label("Input")).to_contain_text('"order": 7')
    with staff.expect_download() as saving:
        dialog.get_by_role("link", name="receipt.html").click()
    saved = saving.value
    assert (saved.suggested_filename, saved.path().read_text()) == ("receipt.html.txt", HOSTILE)
    button(dialog, "Approve").dblclick()
    expect(dialog.get_by_role("status")).to_have_text("Approved.refunded 7")
    dialog.press("Escape")
    expect(waiting(staff)).to_be_hidden()

    for _ in before_and_after_a_reload(customer):
        finished(customer)
        expect(customer.locator(".call summary")).to_contain_text(f"approved by sam {HOSTILE}")
        expect(customer.locator(".markdown")).to_have_text("It is paid.")


def test_on_a_phone_staff_come_too_late_and_then_deny(sign_in, up):
    up.script(calls("refund", order=7), calls("refund", order=8), says("Sorry."))
    customer = sign_in(unique(), "buyer")
    send(customer)
    expect(verdict(customer)).to_have_text("Waiting for staff")
    staff = sign_in("sam", "staff", **PHONE)
    button(staff, "Chats 1").click()
    waiting(staff).get_by_role("link").click()
    expect(staff.get_by_label("Input")).to_contain_text("7")
    send(customer, "No, order 8")
    expect(customer.locator(".call .state")).to_have_text(["Not run", "Needs staff's approval"])
    expect(verdict(customer)).to_have_text("Waiting for staff")
    button(staff, "Approve").click()
    expect(staff.get_by_role("dialog")).to_contain_text("no longer waits")
    with staff.expect_response("**/api/approvals?*"):
        button(staff, "Close").click()

    waiting(staff).get_by_role("link").click()
    staff.get_by_label("If you deny it").fill("Too late.")
    button(staff, "Deny").click()
    finished(customer)
    for words in ("DeniedTool refund, denied by sam", "An approver denied this call. Too late."):
        expect(customer.locator(".call").last).to_contain_text(words)
