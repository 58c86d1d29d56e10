"""A connection that is slow, or gone."""

import pytest
from playwright.sync_api import expect

from tests.e2e.chat_page.steps import (
    Cable,
    calls,
    finished,
    lose_the_reply,
    post,
    says,
    send,
    verdict,
)
from tests.e2e.pages import PHONE, button, visit
from tests.support.service import eventually

pytestmark = pytest.mark.slow


def test_a_chat_that_was_opened_offline_is_loaded_before_a_message_is_sent(browser, site, up):
    up.script(says("Earlier"), says("Later"))
    with Cable(site) as cable, visit(browser, cable.url, refusals=True) as page:
        page.get_by_label("Agent", exact=True).select_option("patient")
        send(page, "Begun online")
        finished(page)
        button(page, "New chat").click()
        page.get_by_label("Agent", exact=True).select_option("default")
        cable.pull()
        page.get_by_role("link", name="Begun online").click()
        expect(page.get_by_role("alert")).to_contain_text("can't be reached")
        cable.is_pulled = False
        send(page, "Again")
        said = page.locator(".question, .markdown")
        expect(said).to_have_text(["Begun online", "Earlier", "Again", "Later"])
        expect(page.locator("#agent")).to_have_value("patient")


def test_a_phone_shows_a_failed_delete_and_catches_up_once_online(browser, site, up):
    up.script(says("Hi"))
    post(site, "Doomed")
    with visit(browser, site.url, refusals=True, **PHONE) as page:
        button(page, "Chats").tap()
        button(page, "Delete Doomed").tap()
        page.context.set_offline(True)
        button(page, "Delete").tap()
        expect(page.get_by_text("can't be reached")).to_be_in_viewport()
        page.get_by_role("link", name="Doomed").tap()
        expect(button(page, "Try again")).to_be_visible()
        page.context.set_offline(False)
        page.evaluate("dispatchEvent(new Event('online'))")  # with only loopback, it never is
        finished(page)
        expect(page.locator("#notice")).to_be_empty()


def test_a_stop_while_reconnecting_takes_effect_and_its_notice_goes(browser, site, up, gate):
    up.script(says("one ", gate))
    with Cable(site) as cable, visit(browser, cable.url, refusals=True) as page:
        send(page)
        expect(page.locator(".markdown")).to_have_text(["one"])
        cable.pull()
        expect(verdict(page)).to_contain_text("Reconnecting")
        button(page, "Stop").click()
        expect(page.get_by_role("alert")).to_contain_text("can't be reached")
        cable.is_pulled = False
        expect(verdict(page)).to_contain_text("Stopped")
        expect(page.locator("#notice")).to_be_empty()


def test_a_message_that_is_left_on_its_way_is_no_draft_once_it_arrives(page, site, up):
    up.script(says("Hi"))
    post(site, "Another topic")
    page.reload()
    held = []
    page.route("**/api/chat/events?*", lambda route: held.append(route))
    send(page, "On a slow line")
    page.get_by_role("link", name="Another topic").click()
    finished(page)
    eventually(lambda: page.title() and held, 20)
    held[0].continue_()
    expect(page.get_by_role("link", name="On a slow line")).to_be_visible()
    expect(page.locator(".question")).to_have_text(["Another topic"])
    button(page, "New chat").click()
    expect(page.locator("#message")).to_have_value("")


def test_a_message_whose_reply_was_lost_is_not_stored_twice(rough_page, up):
    page = rough_page
    up.script(says("Hi"))
    page.route("**/api/chat/events?*", lambda route: route.fetch() and route.abort(), times=1)
    send(page, "Once")
    expect(page.get_by_role("alert")).to_contain_text("can't be reached")
    button(page, "Send").click()
    expect(page.locator(".question, .markdown")).to_have_text(["Once", "Hi"])
    expect(page.locator("#message")).to_have_value("")
    expect(page.locator("#notice")).to_be_empty()
    assert len(up.requests) == 1


def test_an_approval_whose_reply_was_lost_is_not_asked_for_again(rough_page, up):
    page = rough_page
    up.script(calls("refund", order=7), says("Paid."))
    send(page)
    expect(button(page, "Approve")).to_be_enabled()
    lose_the_reply(page, "**/api/chat/events?*")
    button(page, "Approve").click()
    finished(page)
    expect(page.locator(".call .state")).to_have_text("Done")
    expect(page.locator("#notice")).to_be_empty()


def test_a_reload_just_after_send_shows_the_message_and_empties_the_box(rough_page, up):
    page = rough_page
    up.script(says("Hi"))
    taken = []
    page.route("**/api/chat/events?*", lambda route: taken.append(route.fetch()))
    for count, text in enumerate(("In a new chat", "In an old one"), 1):
        send(page, text)
        eventually(lambda count=count: page.title() and len(taken) == count, 20)
        page.reload()
        expect(page.locator(".question").last).to_have_text(text)
        finished(page)
        expect(page.locator("#message")).to_have_value("")
