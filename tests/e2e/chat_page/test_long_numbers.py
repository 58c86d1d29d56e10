"""An integer above 2^53 is exact wherever the page shows or sends it."""

import json

import pytest
from playwright.sync_api import expect

from tests.e2e.chat_page.forms import bound, call, column, draws, last_heard, part, pressing, text
from tests.e2e.chat_page.steps import (
    before_and_after_a_reload,
    calls,
    finished,
    says,
    send,
    waiting,
)
from tests.e2e.pages import button

pytestmark = pytest.mark.slow
ID = 1234567890123456789
OLD_BROWSER = """
  delete JSON.rawJSON;
  const parse = JSON.parse;
  JSON.parse = (text, revive) => parse(text, revive && ((key, value) => revive(key, value)));
"""


@pytest.fixture(params=["", OLD_BROWSER], ids=["new browser", "old browser"])
def page(page, request):
    page.add_init_script(request.param)
    page.reload()
    return page


def test_a_card_shows_the_id_that_is_paid(page, up):
    up.script(calls("refund", order=ID), says("Paid."))
    send(page)
    for _ in before_and_after_a_reload(page):
        expect(page.locator(".call dd")).to_have_text(f'{{ "order": {ID} }}')
    button(page, "Approve").click()
    finished(page)
    assert last_heard(up) == f"refunded {ID}"


def test_a_typed_result_is_exact(page, up):
    up.script(calls("final_result", order=-ID))
    button(page, "typed").click()
    send(page)
    for _ in before_and_after_a_reload(page):
        expect(page.locator(".output pre")).to_have_text(f'{{ "order": {-ID} }}')


def test_a_form_shows_and_sends_exact_numbers(page, up):
    neighbours = [{"label": "This", "value": ID}, {"label": "Next", "value": ID + 1}]
    template = f"${{/id}} ${{formatNumber(value: /id)}} ${{formatNumber(value: {ID + 2})}}"
    form = column(
        text("Shown", call("formatString", value=template)),
        part("Which", "ChoicePicker", options=neighbours, value=bound("/which")),
        *pressing("Pay", {"id": bound("/id"), "which": bound("/which"), "fixed": ID**2}),
    )
    up.script(draws(*form, data={"id": ID}), says("Choose."), says("Paid."))
    send(page)
    finished(page)
    page.get_by_label("Next").check()
    for _ in before_and_after_a_reload(page):
        expect(page.locator(".surface")).to_contain_text(f"{ID} {ID:,} {ID + 2:,}")
        expect(page.get_by_label("This")).not_to_be_checked()
    button(page, "Pay").click()
    expect(page.locator(".blocks > .markdown").last).to_have_text("Paid.")
    sent = json.loads(last_heard(up).partition("Its data: ")[2])
    assert sent == {"id": ID, "which": [ID + 1], "fixed": ID**2}


def test_digits_in_strings_and_fractions_are_left_alone(page):
    data = {f"{ID}": [f'"{ID}', f"\\{ID}\\", ID, 0.12345678901234568, 2**53 - 1, 2**53 + 1, 1e300]}
    again = """async (text) => {
      const { parse, stringify } = await import("/static/shared/json.js");
      return stringify(parse(text));
    }"""
    assert json.loads(page.evaluate(again, json.dumps(data))) == data


def test_staff_see_the_id_that_is_paid(sign_in, up):
    up.script(calls("refund", order=ID), says("Paid."))
    send(sign_in("buyer", "buyer"))
    staff = sign_in("clerk", "staff")
    waiting(staff).get_by_role("link").click()
    expect(staff.get_by_role("dialog").locator(".call dd")).to_contain_text(str(ID))
    expect(staff.get_by_label("Input", exact=True)).to_contain_text(str(ID))
