"""A customer and staff, each on the chat page, with an approval that is reserved."""

import pytest
from playwright.sync_api import expect

from tests.e2e.chat_page.forms import bound, column, draws, part, pressing
from tests.e2e.chat_page.steps import (
    before_and_after_a_reload,
    calls,
    calls_each,
    finished,
    give_token,
    lose_the_reply,
    post,
    says,
    send,
    token_of,
    verdict,
    waiting,
)
from tests.e2e.conftest import chunk, unique
from tests.e2e.pages import HOSTILE, PHONE, button
from tests.support.upstream import Reply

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
        expect(customer.locator(".call summary")).to_have_text("DoneTool refund")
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
    expect(customer.locator(".call .state")).to_have_text(["Waiting for staff"] * 2)
    button(customer, "Withdraw").first.click()
    expect(customer.locator(".call .state")).to_have_text(["Not run", "Waiting for staff"])
    expect(verdict(customer)).to_have_text("Waiting for staff")
    button(staff, "Approve").click()
    expect(staff.get_by_role("dialog")).to_contain_text("no longer waits")
    with staff.expect_response("**/api/approvals?*"):
        button(staff, "Close").click()

    waiting(staff).get_by_role("link").click()
    staff.get_by_label("If you deny it").fill("Too late.")
    button(staff, "Deny").click()
    finished(customer)
    for words in ("DeniedTool refund", "An approver denied this call. Too late."):
        expect(customer.locator(".call").last).to_contain_text(words)


def test_both_pages_ask_to_sign_in_when_a_token_expires_while_a_call_waits(sign_in, up):
    up.script(calls("refund", order=7), says("Paid."))
    customer, staff = sign_in("buyer", "buyer"), sign_in("clerk", "staff")
    send(customer)
    expect(waiting(staff)).to_be_visible()
    for page, who in ((customer, ("buyer", "buyer")), (staff, ("clerk", "staff"))):
        expire = "(token) => localStorage.setItem(localStorage.key(0), token)"
        page.evaluate(expire, token_of(*who, seconds=-60))
        expect(page.get_by_role("alert")).to_contain_text("Your sign-in has expired")
        button(page, "Sign in").click()
        give_token(page, token_of(*who))
        expect(page.locator("#notice")).to_be_empty()
    waiting(staff).get_by_role("link").click()
    button(staff, "Approve").click()
    finished(customer)


def test_every_waiting_call_can_be_reached_and_told_apart(sign_in, staffed_site, up):
    twice = calls_each(*[("refund", {"order": 99})] * 2)
    up.script(*(calls("refund", order=order) for order in range(32)), twice)
    for _ in range(33):
        post(staffed_site, "Refund me", token_of("buyer", "buyer"))
    staff = sign_in("clerk", "staff")
    rows = waiting(staff).get_by_role("link")
    expect(rows).to_have_count(30)
    button(staff, "Show newer").click()
    expect(rows).to_have_count(34)
    assert len(set(rows.all_inner_texts())) == 34
    rows.last.click()
    expect(staff.get_by_label("Input", exact=True)).to_contain_text("99")


def test_the_dialog_shows_forms_outcomes_and_the_decision(sign_in, up):
    form = column(
        part("Why", "TextField", label="Why", value=bound("/why")),
        *pressing("Claim", {"why": bound("/why")}),
    )
    up.script(draws(*form), Reply([chunk("Fill")]), calls("refund", order=7), says("Paid."))
    customer, staff = sign_in("buyer", "buyer"), sign_in("clerk", "staff")
    send(customer)
    customer.get_by_label("Why").fill("It broke")
    button(customer, "Claim").click()
    waiting(staff).get_by_role("link").click()
    dialog = staff.get_by_role("dialog")
    expect(dialog.get_by_label("Why", exact=True)).to_have_value("It broke")
    expect(button(dialog, "Claim")).to_be_disabled()
    expect(dialog.locator(".verdict")).to_contain_text(["Cut off", "Waiting for staff"])
    button(staff, "Approve").click()
    expect(dialog.locator(".call summary").last).to_have_text("DoneTool refund, approved by clerk")
    expect(dialog).not_to_contain_text("Waiting for staff")


def test_staff_whose_reply_was_lost_are_not_asked_again(sign_in, up):
    up.script(calls("refund", order=7), says("Paid."))
    send(sign_in("buyer", "buyer"))
    staff = sign_in("clerk", "staff")
    waiting(staff).get_by_role("link").click()
    lose_the_reply(staff, "**/api/approvals/*")
    button(staff, "Approve").click()
    expect(staff.get_by_role("dialog")).to_contain_text("your decision arrived")
    expect(button(staff, "Approve")).to_be_hidden()


def test_the_narrowest_phone_fits_and_shows_who_is_signed_in(sign_in):
    name = "zoë.with.a.very.long.address@shop.example"
    page = sign_in(name, "staff", **PHONE | {"viewport": {"width": 320, "height": 600}})
    expect(button(page, "Sign out")).to_be_visible()
    assert page.evaluate("[document.documentElement.scrollWidth, innerWidth]") == [320, 320]
    expect(page.get_by_title(f"Signed in as {name}")).to_be_in_viewport(ratio=1)


def test_staff_correct_an_input_and_both_cards_say_so(sign_in, up):
    up.script(calls("refund", order=7), says("Paid."))
    customer, staff = sign_in("buyer", "buyer"), sign_in("clerk", "staff")
    send(customer)
    waiting(staff).get_by_role("link").click()
    dialog, order = staff.get_by_role("dialog"), 2**60 + 1
    button(dialog, "Change").click()
    for typed, words in {
        "{order": "not a JSON object",
        '{"order": "many"}': "integer",
        f'{{"order": {order}}}': f"Corrected and approved.refunded {order}",
    }.items():
        dialog.get_by_label("Corrected input").fill(typed)
        button(dialog, "Approve").click()
        expect(dialog.get_by_role("status")).to_contain_text(words)
    for page in (dialog, customer):
        expect(page.locator(".call summary")).to_contain_text("corrected by staff")
        facts = [f'{{ "order": {order} }}', '{ "order": 7 }', f"refunded {order}"]
        expect(page.locator(".call dd")).to_have_text(facts)


def test_staff_cannot_approve_their_own_call(sign_in, up):
    up.script(calls("refund", order=7))
    staff = sign_in("clerk", "staff")
    send(staff)
    expect(button(staff, "Withdraw")).to_be_enabled()
    with staff.expect_response("**/api/approvals?*"):
        staff.reload()
    expect(button(staff, "Withdraw")).to_be_enabled()
    expect(button(staff, "Approve").or_(waiting(staff))).to_have_count(0)
