"""Forms: their labels, their dates, and what becomes of one that was sent."""

import json

import pytest
from playwright.sync_api import expect

from tests.e2e.chat_page.forms import bound, column, draws, last_heard, part, pressing, text
from tests.e2e.chat_page.steps import calls, finished, says, second_tab, send, verdict, waiting
from tests.e2e.pages import button, visit

pytestmark = pytest.mark.slow


def sent_by(page, name, up):
    button(page, name).click()
    expect(page.locator(".blocks > .markdown").last).to_have_text("Noted.")
    return json.loads(last_heard(up).partition("Its data: ")[2])


def test_a_label_is_no_list(page, up):
    labels = ["+", "-", "- 10", "1. **Go**"]
    action = {"event": {"name": "step"}}
    buttons = [part(f"B{n}", "Button", child=f"b{n}", action=action) for n in range(4)]
    words = [text(f"b{n}", label) for n, label in enumerate(labels)]
    form = column(*buttons, *words, text("Dash", "-"), text("List", "- a\n- b"))
    up.script(draws(*form), says("Look."))
    send(page)
    finished(page)
    expect(page.locator(".surface button")).to_have_text(["+", "-", "- 10", "1. Go"])
    expect(page.locator(".surface li")).to_have_text(["a", "b"])


def test_a_sent_form_shows_what_was_sent_in_any_tab_and_is_locked(page, up):
    form = (
        part("root", "List", children={"path": "/items", "componentId": "item"}),
        part("item", "Row", children=["note", "Buy"]),
        part("note", "TextField", label="Note", value=bound("note")),
        *pressing("Buy", {"wish": {"note": bound("note")}}),
    )
    data = {"items": [{"note": "first"}, {"note": "second"}]}
    up.script(draws(*form, data=data), says("Look."), says("Noted."), says("Again."))
    send(page)
    finished(page)
    page.get_by_label("Note").last.fill('My "own": one')
    button(page, "Buy").last.click()
    expect(page.locator(".blocks > .markdown").last).to_have_text("Noted.")
    for tab in (page, other := second_tab(page)):
        finished(tab)
        expect(tab.get_by_label("Note").first).to_have_value("first")
        expect(tab.get_by_label("Note").last).to_have_value('My "own": one')
        expect(tab.get_by_label("Note").last).to_be_disabled()
        expect(button(tab, "Buy").last).to_be_disabled()
    button(other, "Use again").click()
    button(other, "Buy").last.click()
    expect(other.locator(".blocks > .markdown").last).to_have_text("Again.")
    assert "own" in last_heard(up)
    expect(button(other, "Buy").last).to_be_disabled()


def test_dates_are_sent_in_one_format_with_their_zone(browser, site, up):
    def moment(name, **more):
        return part(name, "DateTimeInput", label=name, value=bound(name), enableTime=True, **more)

    form = column(
        moment("Start", enableDate=True),
        moment("End", enableDate=True),
        moment("Daily"),
        *pressing("Book", {"all": bound("/")}),
    )
    data = {"Start": "2030-01-31T00:00:00Z", "End": "2030-01-31T01:00:00Z", "Daily": "08:00:00Z"}
    up.script(draws(*form, data=data), says("Look."), says("Noted."))
    with visit(browser, site.url, timezone_id="Asia/Tokyo") as page:
        send(page)
        finished(page)
        expect(page.get_by_label("Start")).to_have_value("2030-01-31T09:00")
        page.get_by_label("End").fill("2030-01-31T11:30")
        for typed in ("", "07:15"):
            page.get_by_label("Daily").fill(typed)
        assert sent_by(page, "Book", up)["all"] == {
            "Start": "2030-01-31T09:00:00+09:00",
            "End": "2030-01-31T11:30:00+09:00",
            "Daily": "07:15Z",
        }
        expect(page.locator(".zone")).to_contain_text(["Asia/Tokyo", "Asia/Tokyo", "UTC"])


def test_half_typed_fields_outlast_a_decision(sign_in, up):
    form = column(
        part("Pin", "TextField", label="PIN", value=bound("/pin"), variant="obscured"),
        part("Day", "DateTimeInput", label="Day", value=bound("/day"), enableDate=True),
    )
    up.script(draws(*form), calls("refund", order=7), says("Paid."))
    customer, staff = sign_in("buyer", "buyer"), sign_in("clerk", "staff")
    send(customer)
    expect(verdict(customer)).to_have_text("Waiting for staff")
    customer.get_by_label("PIN").fill("12")
    customer.get_by_label("Day").press_sequentially("0131")
    waiting(staff).get_by_role("link").click()
    button(staff, "Approve").click()
    finished(customer)
    customer.keyboard.type("2030")
    expect(customer.get_by_label("PIN")).to_have_value("12")
    expect(customer.get_by_label("Day")).to_have_value("2030-01-31")
