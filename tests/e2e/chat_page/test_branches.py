"""Edits, regenerations and stale tabs."""

import httpx
import pytest
from playwright.sync_api import expect

from tests.e2e.chat_page.steps import (
    before_and_after_a_reload,
    calls,
    finished,
    post,
    says,
    second_tab,
    send,
    session_of,
    verdict,
    waiting,
)
from tests.e2e.conftest import chunk
from tests.e2e.pages import button
from tests.support.upstream import Reply

pytestmark = pytest.mark.slow


def expect_said(page, *texts):
    expect(page.locator(".question, .markdown")).to_have_text(list(texts))


def heard(up):
    return [message["content"] for message in up.requests[-1].json()["messages"]]


def test_a_refund_that_ran_outlasts_a_regeneration(page, up):
    up.script(calls("refund", order=7), says("Paid."), calls("refund", order=7), says("Not paid."))
    send(page)
    button(page, "Approve").click()
    finished(page)
    button(page, "Regenerate").click()
    button(page, "Deny").click()
    for _ in before_and_after_a_reload(page):
        finished(page)
        expect(page.locator(".call .state")).to_have_text(["Done", "Denied"])
        expect(page.locator(".call").first).to_contain_text("another version")
    assert "refunded 7" in str(heard(up))


def test_a_stopped_regeneration_brings_the_answer_back_with_what_its_tools_did(page, up, gate):
    up.script(says("Whole"), calls("echo", text="hi"), says("Half", gate), says("Next"))
    send(page)
    button(page, "Regenerate").click()
    expect_said(page, "Hello", "Half")
    page.keyboard.press("Escape")
    expect(page.get_by_role("alert")).to_contain_text("The earlier answer is back")
    for _ in before_and_after_a_reload(page):
        expect_said(page, "Hello", "Whole")
        finished(page)
        expect(page.locator(".call .state")).to_have_text(["Done"])
    send(page, "And?")
    expect_said(page, "Hello", "Whole", "And?", "Next")


def test_an_edit_replaces_what_followed_and_leaves_the_draft(page, up):
    up.script(says("To A"), says("Sure"), says("To B"))
    for text in ("Pay A", "Sure?"):
        send(page, text)
        expect(page.locator(".question").last).to_have_text(text)
    finished(page)
    box = page.locator("#message")
    box.fill("Draft")
    button(page, "Edit").first.click()
    expect(box).to_have_value("Pay A")
    button(page, "Cancel edit").click()
    expect(box).to_have_value("Draft")
    button(page, "Edit").first.click()
    send(page, "Pay B")
    for _ in before_and_after_a_reload(page):
        expect_said(page, "Pay B", "To B")
        expect(box).to_have_value("Draft")
    assert heard(up) == ["Pay B"]


def test_an_edit_that_fails_loses_neither_the_answer_nor_its_own_text(page, up):
    up.script(says("To A"), Reply([chunk("To")]), says("To B"))
    send(page, "Pay A")
    button(page, "Edit").click()
    send(page, "Pay B")
    expect(page.get_by_role("alert")).to_contain_text("The earlier answer is back")
    for _ in before_and_after_a_reload(page):
        expect_said(page, "Pay A", "To A")
        expect(page.locator("#message")).to_have_value("Pay B")
    button(page, "Send").click()
    expect_said(page, "Pay B", "To B")


@pytest.mark.parametrize("deed", ["Send", "Regenerate"])
def test_a_stale_tab_catches_up_and_keeps_its_draft(rough_page, site, up, deed):
    page = rough_page
    up.script(says("First"), says("Elsewhere"), says("Last"))
    send(page)
    finished(page)
    page.locator("#message").fill("Precious")
    post(site, "Other", sessionId=session_of(page))
    button(page, deed).click()
    expect(page.get_by_role("alert")).to_contain_text("changed meanwhile")
    expect_said(page, "Hello", "First", "Other", "Elsewhere")
    button(page, "Send").click()
    expect(page.locator(".markdown").last).to_have_text("Last")
    assert heard(up) == ["Hello", "First", "Other", "Elsewhere", "Precious"]


def test_a_tab_catches_up_when_it_is_looked_at_and_keeps_an_edit_of_what_is_gone(page, site, up):
    up.script(says("First"), says("Elsewhere"))
    send(page)
    button(page, "Edit").click()
    page.locator("#message").fill("Precious")
    [asked, _] = httpx.get(f"{site.url}/api/sessions/{session_of(page)}").json()["messages"]
    post(site, "Other", sessionId=session_of(page), replaces=asked["id"])
    page.evaluate("dispatchEvent(new Event('focus'))")
    expect_said(page, "Other", "Elsewhere")
    expect(button(page, "Cancel edit")).to_be_hidden()
    expect(page.locator("#message")).to_have_value("Precious")


def test_a_chat_that_was_deleted_elsewhere_is_not_made_again(rough_page, site, up):
    page = rough_page
    up.script(says("First"))
    send(page)
    finished(page)
    session = f"{site.url}/api/sessions/{session_of(page)}"
    httpx.delete(session).raise_for_status()
    send(page, "Precious")
    expect(page.get_by_role("alert")).to_contain_text("This chat is gone")
    expect_said(page)
    expect(page.locator("#message")).to_have_value("Precious")
    assert httpx.get(session).status_code == 404


def test_a_call_that_another_tab_has_decided_gets_plain_words(rough_page, up):
    page = rough_page
    up.script(calls("refund", order=7), says("Paid."))
    send(page)
    expect(verdict(page)).to_have_text("Waiting for your approval")
    other = second_tab(page)
    button(other, "Approve").click()
    finished(other)
    button(page, "Deny").click()
    expect(page.get_by_role("alert")).to_contain_text("changed meanwhile")
    expect(page.locator(".call .state")).to_have_text("Done")


def test_a_rewrite_outlasts_a_second_press_of_edit(page, up):
    up.script(says("Hi"))
    for text in ("One", "Two"):
        send(page, text)
        expect(page.locator(".question").last).to_have_text(text)
    box = page.locator("#message")
    button(page, "Edit").last.click()
    box.fill("Precious")
    button(page, "Edit").last.click()
    expect(box).to_have_value("Precious")
    button(page, "Edit").first.click()
    expect(box).to_have_value("One")
    button(page, "Cancel edit").click()
    expect(box).to_have_value("Precious")


def test_a_regeneration_that_failed_while_another_chat_was_open_is_told_of(page, site, up, gate):
    up.script(says("Whole"), Reply([chunk("Half"), gate]))
    send(page, "Left alone")
    button(page, "Regenerate").click()
    expect_said(page, "Left alone", "Half")
    button(page, "New chat").click()
    row = page.get_by_role("link", name="Left alone")
    expect(row).to_contain_text("Answering")
    gate.set()
    expect(row).not_to_contain_text("Answering")
    row.click()
    expect(page.get_by_role("alert")).to_contain_text("The earlier answer is back")
    expect_said(page, "Left alone", "Whole")


def test_an_edit_that_is_cut_after_staff_approved_its_call_is_told_of(sign_in, up):
    up.script(says("To A"), says("Sunny"), calls("refund", order=7), Reply([chunk("Pa")]))
    page, staff = sign_in("buyer", "buyer"), sign_in("clerk", "staff")
    for text in ("Pay A", "Weather?"):
        send(page, text)
        expect(page.locator(".question").last).to_have_text(text)
    button(page, "Edit").first.click()
    send(page, "Pay B")
    waiting(staff).get_by_role("link").click()
    button(staff, "Approve").click()
    expect(page.get_by_role("alert")).to_contain_text("The earlier answer is back")
    expect_said(page, "Pay A", "To A", "Weather?", "Sunny")
    expect(page.locator("#message")).to_have_value("Pay B")


def test_a_call_of_an_edit_that_was_cut_stays_with_that_exchange(page, up):
    up.script(says("To A"), says("Sunny"), calls("refund", order=7), Reply([chunk("Pa")]))
    for text in ("Pay A", "Weather?"):
        send(page, text)
        expect(page.locator(".question").last).to_have_text(text)
    button(page, "Edit").first.click()
    send(page, "Pay B")
    button(page, "Approve").click()
    expect(page.get_by_role("alert")).to_contain_text("The earlier answer is back")
    for _ in before_and_after_a_reload(page):
        expect_said(page, "Pay A", "To A", "Weather?", "Sunny")
        expect(page.locator(".turn").first.locator(".call")).to_contain_text("refunded 7")


def test_a_form_outlasts_a_regeneration(page, up):
    up.script(calls("echo", text="hi"), says("One"), says("Two"))
    send(page)
    finished(page)
    button(page, "Regenerate").click()
    for _ in before_and_after_a_reload(page):
        expect_said(page, "Hello", "Two")
        expect(page.locator(".surface")).to_have_text("drawn hi")
