"""The chat page in Chromium, against a running server and a scripted provider."""

import base64
import json
import re
import threading

import httpx
import pytest
from playwright.sync_api import expect

from lastword.web.routes import STATIC
from lastword_auditor import Outcome
from tests.e2e.chat_page.steps import (
    Cable,
    attach,
    before_and_after_a_reload,
    calls,
    delta,
    finished,
    post,
    says,
    send,
    verdict,
)
from tests.e2e.conftest import STOP, chunk, unique
from tests.e2e.pages import HOSTILE, PHONE, TOKEN, button, call_as_a_foreign_page, visit
from tests.e2e.shop_agent import PIXEL
from tests.support.programs import ROOT
from tests.support.service import Service, eventually
from tests.support.upstream import Reply

pytestmark = pytest.mark.slow


def test_files_are_locked_down_and_revalidated(site):
    for path in ("/", "/chat", "/favicon.ico", "/static/chat/main.js"):
        reply = httpx.get(site.url + path).raise_for_status()
        policy = reply.headers["content-security-policy"]
        assert "default-src 'none'" in policy
        assert "frame-ancestors 'none'" in policy
        assert "unsafe" not in policy
        assert reply.headers["x-content-type-options"] == "nosniff"
        assert reply.headers["cache-control"] == "no-cache"
        again = httpx.get(site.url + path, headers={"if-none-match": reply.headers["etag"]})
        assert again.status_code == 304
    for path in ("missing.js", "%2e%2e/routes.py", "chat"):
        assert httpx.get(f"{site.url}/static/{path}").status_code == 404


def test_every_outcome_has_words_and_the_dashboards_colour():
    dashboard = (ROOT / "deploy/grafana/dashboards/outcomes.json").read_text()
    theirs = dict(re.findall(r'"options": "(\w+)".*?"fixedColor": "(#\w+)"', dashboard, re.DOTALL))
    tokens = (STATIC / "shared/tokens.css").read_text()
    ours = dict(re.findall(r'data-outcome="(\w+)"\] { --outcome: (#\w+);', tokens))
    assert ours == {outcome: theirs[outcome] for outcome in Outcome}
    words = (STATIC / "shared/outcomes.js").read_text()
    assert set(re.findall(r"^  (\w+): \[", words, re.MULTILINE)) == set(Outcome)


def test_thinking_and_markdown_stream_and_code_is_copied(page, up, gate):
    up.script(says(delta(reasoning_content="Hmm."), "**Run**\n```sh\nls", gate, " -l\n```"))
    send(page)
    expect(page.locator(".markdown pre")).to_have_text("ls")
    expect(page.locator("#message")).to_have_value("")
    expect(verdict(page)).to_have_text("Writing…")
    gate.set()
    for _ in before_and_after_a_reload(page):
        finished(page)
        expect(page.locator(".markdown strong")).to_have_text("Run")
        page.get_by_text("Thinking", exact=True).click()
        expect(page.get_by_text("Hmm.")).to_be_visible()
    button(page, "Copy").click()
    expect(button(page, "Copied")).to_be_visible()
    assert page.evaluate("navigator.clipboard.readText()") == "ls -l"


def test_markup_stays_text_wherever_it_comes_from(page, up):
    links = f"[x](javascript:alert(1)) ![y]({up.url}/y.png)"
    answer = says(delta(reasoning_content=HOSTILE), f"{HOSTILE} {links}\n```{HOSTILE}\n{HOSTILE}")
    up.script(calls("echo", text=HOSTILE), answer)
    send(page, HOSTILE)
    for _ in before_and_after_a_reload(page):
        finished(page)
        places = (".question", ".thinking", ".markdown p", ".code pre", ".surface", "#title")
        for place in (*places, ".call dd >> nth=0", ".call dd >> nth=1", "[aria-current] span"):
            expect(page.locator(place)).to_contain_text("<img src=x")
        expect(page.locator(".workspace :is(img, script, b)")).to_have_count(0)
        expect(page.locator("#turns a")).to_have_text(["Image: y"])
        assert page.title() == "Chat · Lastword"


def test_a_tool_call_shows_its_input_result_and_surface(page, up):
    up.script(calls("echo", text="hi"), says("Done."))
    send(page)
    for _ in before_and_after_a_reload(page):
        finished(page)
        blocks = [re.compile(r'echo.*"text": "hi".*echoed hi', re.DOTALL), "drawn hi", "Done."]
        expect(page.locator(".blocks > *")).to_contain_text(blocks)


@pytest.mark.parametrize(
    ("choice", "state", "result"),
    [("Approve", "Done", "refunded 7"), ("Deny", "Denied", "The user denied this call.")],
)
def test_an_approval_waits_through_a_reload(page, up, choice, state, result):
    up.script(calls("refund", order=7), says("Noted."))
    send(page)
    for _ in before_and_after_a_reload(page):
        expect(verdict(page)).to_have_text("Waiting for your approval")
        expect(page.get_by_text('"order": 7')).to_be_visible()
    button(page, choice).click()
    for _ in before_and_after_a_reload(page):
        finished(page)
        expect(page.locator(".call .state")).to_have_text(state)
        expect(button(page, choice)).to_have_count(0)
    assert result in up.requests[-1].json()["messages"][-1]["content"]


def test_a_browser_tool_is_shown_as_such_and_the_chat_goes_on(page, up):
    up.script(calls("locate"), says("Never mind."))
    send(page)
    for _ in before_and_after_a_reload(page):
        expect(page.locator(".call .state")).to_have_text("Browser tool")
    send(page, "Go on")
    for _ in before_and_after_a_reload(page):
        expect(page.locator(".verdict")).to_contain_text(["No answer", "Finished"])
        expect(page.locator(".call")).to_have_count(1)


@pytest.mark.parametrize(
    ("reply", "outcome", "words", "kept"),
    [
        (says("Half", finish="length"), "incomplete", "Stop reason: length", ["Half"]),
        (says("Half", finish="content_filter"), "refusal", "Stop reason: content_filter", ["Half"]),
        (Reply([chunk("Half")]), "transport_closed", "Cut off", []),
    ],
    ids=["limit", "filter", "cut"],
)
def test_a_reply_that_was_cut_short_says_so(page, up, reply, outcome, words, kept):
    up.script(reply, says("Whole"))
    send(page)
    expect(verdict(page)).to_contain_text(words)
    send(page, "And?")
    for _ in before_and_after_a_reload(page):
        finished(page)
        first = page.locator(".turn").first
        expect(first.locator(f".verdict.short[data-outcome={outcome}]")).to_contain_text(words)
        expect(first.locator(".markdown")).to_have_text(kept)


def test_a_turn_that_ends_with_no_text_keeps_its_verdict(page, site, up):
    up.script(*(calls("echo", text=str(n)) for n in range(3)), says())
    send(page)
    expect(verdict(page)).to_contain_text("Cut short")
    send(page, "And?")
    for _ in before_and_after_a_reload(page):
        expect(page.locator(".verdict")).to_contain_text(["Cut short", "saying anything"])
    session = f"{site.url}/api/sessions/{httpx.URL(page.url).params['session']}"
    limited = httpx.get(session, params={"format": "ai-sdk"}).json()["messages"][1]
    assert limited["metadata"]["outcome"] == "incomplete"
    assert [part["type"] for part in limited["parts"]].count("data-surface") == 3
    asked = httpx.get(session, params={"format": "ag-ui"}).json()["messages"][0]
    assert asked["metadata"] == limited["metadata"]


def test_a_workflow_is_a_turn_with_one_call(page, site, up):
    up.script(says("Half", finish="length"))
    url, id = f"{site.url}/api/chat?agent=patient", unique()
    for ask in ({"message": "Hi"}, {"workflow": "tidy"}):
        httpx.post(url, json={"sessionId": id, "stream": False, **ask}, timeout=60)
    page.goto(f"{site.url}/chat?session={id}")
    expect(page.locator(".verdict")).to_contain_text(["Cut short", "Finished"])
    expect(page.locator(".turn").last.locator(".call")).to_contain_text("tidied")


def test_a_reply_says_what_its_model_was_not_sent(page, up):
    refusal = {"error": {"message": "This model does not support image input."}}
    up.script(says("Seen."), Reply([json.dumps(refusal).encode()], status=400), says("I see none."))
    attach(page, {"receipt.png": base64.b64decode(PIXEL)})
    send(page)
    finished(page)
    send(page, "And?")
    for _ in before_and_after_a_reload(page):
        expect(page.locator(".left-out")).to_have_text("Not sent to the model: image receipt.png.")


def test_expired_events_make_it_read_the_session_again(browser, site, up, gate):
    up.script(says("one ", gate, "two"))

    def expire(route):
        route.fulfill(status=410, json={"error": {"code": "events_expired", "message": "gone"}})
        gate.set()

    with visit(browser, site.url, refusals=True) as page:
        send(page)
        expect(page.locator(".markdown")).to_have_text(["one"])
        page.route("**/stream?*", expire, times=1)
        page.reload()
        finished(page)
        expect(page.locator(".markdown")).to_have_text(["one two"])
        expect(page.locator("#notice")).to_be_empty()


def test_the_chosen_agent_withdraws_a_broken_draft(page, up, gate):
    up.script(Reply([chunk("Draft"), gate]), says("Final"))
    page.get_by_label("Agent", exact=True).select_option("patient")
    send(page)
    expect(page.locator(".markdown")).to_have_text(["Draft"])
    gate.set()
    for _ in before_and_after_a_reload(page):
        finished(page)
        expect(page.locator(".blocks > *")).to_contain_text(["withdrawn", "Final"])
        expect(page.locator("#turns")).not_to_contain_text("Draft")
    assert up.requests[0].json()["model"] == "patient"


def test_stop_closes_the_providers_stream_and_regenerate_replaces_the_reply(page, up, gate):
    up.script(says("Slow", gate), says("Anew"))
    send(page)
    expect(page.locator(".markdown")).to_have_text("Slow")
    button(page, "Stop").click()
    for _ in before_and_after_a_reload(page):
        expect(verdict(page)).to_contain_text("Stopped")
    assert up.requests[0].peer_closed.wait(20)
    button(page, "Regenerate").click()
    for _ in before_and_after_a_reload(page):
        expect(page.locator(".verdict")).to_have_text(["Finished"])
        expect(page.locator(".question, .markdown")).to_have_text(["Hello", "Anew"])


def test_a_reload_in_mid_answer_misses_and_repeats_nothing(page, up, gate):
    up.script(calls("echo", text="hi"), says("one ", "two ", gate, "three"))
    send(page)
    for _ in before_and_after_a_reload(page):
        expect(page.locator(".markdown")).to_have_text(["one two"])
        expect(button(page, "Stop")).to_be_visible()
    gate.set()
    finished(page)
    expect(page.locator(".question, .markdown")).to_have_text(["Hello", "one two three"])
    expect(page.locator(".call .state, .surface pre")).to_have_text(["Done", "drawn hi"])
    assert len(up.requests) == 2


def test_a_dropped_connection_is_resumed_and_a_failed_send_is_kept(browser, site, up, gate):
    last = threading.Event()
    up.script(says("one ", gate, "two ", last, "three"))
    with Cable(site) as cable, visit(browser, cable.url, refusals=True) as page:
        send(page)
        expect(page.locator(".markdown")).to_have_text(["one"])
        cable.pull()
        expect(verdict(page)).to_contain_text("Reconnecting")
        gate.set()
        cable.is_pulled = False
        expect(page.locator(".markdown")).to_have_text(["one two"])
        last.set()
        finished(page)
        expect(page.locator(".markdown")).to_have_text(["one two three"])

        cable.pull()
        send(page, "Precious")
        expect(page.get_by_role("alert")).to_contain_text("can't be reached")
        cable.is_pulled = False
        for _ in before_and_after_a_reload(page):
            expect(page.locator("#message")).to_have_value("Precious")


def test_a_busy_session_is_joined_and_the_message_kept(browser, site, up, gate):
    up.script(says("First"), says("Elsewhere", gate))
    with visit(browser, site.url, refusals=True) as page:
        send(page)
        finished(page)
        body = {"message": "Other", "sessionId": httpx.URL(page.url).params["session"]}
        with httpx.stream("POST", f"{site.url}/api/chat", json=body):
            send(page, "Precious")
            expect(page.get_by_role("alert")).to_contain_text(
                re.compile("another window", re.IGNORECASE)
            )
            expect(page.locator(".markdown")).to_have_text(["First", "Elsewhere"])
        expect(page.locator("#message")).to_have_value("Precious")


def test_sessions_are_paged_opened_and_deleted(browser, site, up):
    up.script(Reply([chunk("Hi"), STOP]))
    ids = [post(site, f"Topic {number}.") for number in range(31)]
    with visit(browser, site.url, refusals=True) as page:
        expect(page.locator("#session-list li")).to_have_count(30)
        button(page, "Show older").click()
        page.get_by_role("link", name="Topic 0.").click()
        expect(page.locator(".question")).to_have_text(["Topic 0."])
        button(page, "New chat").click()
        expect(page.locator(".question")).to_have_count(0)
        page.go_back()
        expect(page.locator(".question")).to_have_text(["Topic 0."])
        button(page, "Delete Topic 0.").click()
        button(page, "Delete").click()
        expect(page.get_by_text("Topic 0.")).to_have_count(0)
        assert httpx.get(f"{site.url}/api/sessions/{ids[0]}").status_code == 404
        page.go_back()
        expect(page.get_by_role("alert")).to_contain_text("This chat is gone")


def test_it_asks_for_a_token_and_explains_a_limit(browser, up, config):
    up.script(says("Welcome"))
    config = f'access_tokens = ["{TOKEN}"]\nmax_turns_per_minute = 1\n{config}'
    with (
        Service(upstream=up.url, config=config) as site,
        visit(browser, site.url, refusals=True) as page,
    ):
        page.get_by_label("Access token").fill("wrong")
        page.keyboard.press("Enter")
        expect(page.get_by_text("That token was refused.")).to_be_visible()
        button(page, "Cancel").click()
        expect(page.locator("#notice div")).to_have_text(re.compile(r"Try again, and sign in.$"))
        button(page, "Try again").click()
        page.get_by_label("Access token").fill(TOKEN)
        page.keyboard.press("Enter")
        send(page)
        for _ in before_and_after_a_reload(page):
            finished(page)
        send(page, "Precious")
        expect(page.get_by_role("alert")).to_contain_text("Too many requests")
        expect(page.locator("#message")).to_have_value("Precious")


def test_it_says_how_to_add_an_agent(browser, up):
    with Service(upstream=up.url) as site, visit(browser, site.url, refusals=True) as page:
        expect(page.get_by_role("alert")).to_contain_text(
            "To add one, start with `lastword serve --model"
        )
        expect(button(page, "Send")).to_be_disabled()


def test_it_says_why_it_is_refused(browser, site):
    with visit(browser, site.url, refusals=True) as page:
        call_as_a_foreign_page(page)
        page.reload()
        expect(page.get_by_role("alert")).to_contain_text(re.compile("refused.*allowed_origins"))
        page.unroute_all(behavior="wait")


def test_it_works_by_keyboard_alone(page, up, gate):
    up.script(calls("refund", order=7), says("Slow", gate))
    box, keys = page.get_by_label("Message", exact=True), page.keyboard
    expect(button(page, "Send")).to_be_enabled()
    for key in ("a", "Shift+Enter", "b", "Enter"):
        keys.press(key)
    expect(page.get_by_role("status")).to_contain_text("Waiting for your approval")
    assert up.requests[0].json()["messages"][-1]["content"] == "a\nb"
    keys.press("Shift+Tab")
    keys.press("Shift+Tab")
    expect(button(page, "Approve")).to_be_focused()
    keys.press("Enter")
    expect(page.locator(".markdown")).to_have_text("Slow")
    expect(box).to_be_focused()
    keys.press("Escape")
    expect(page.get_by_role("status")).to_contain_text("Stopped")


def test_nothing_overflows_a_phone_in_light_or_dark(browser, site, up):
    word = "w" * 300
    wide = f"{word} `{word}`\n\n```\n{word}\n```\n\n{'| cell ' * 30}|\n{'|-' * 30}|"
    up.script(calls("echo", text=word), says(wide, finish="length"))
    overflow = """() => [...document.querySelectorAll("html, #scroller, #sessions")]
        .map((node) => node.scrollWidth - node.clientWidth).concat(innerWidth)"""
    background = "getComputedStyle(document.body).backgroundColor"
    with visit(browser, site.url, color_scheme="light", **PHONE) as page:
        send(page, word)
        expect(verdict(page)).to_contain_text("Cut short")
        expect(verdict(page)).to_be_in_viewport()
        page.locator(".call summary").tap()
        assert page.evaluate(overflow) == [0, 0, 0, 360]
        button(page, "Chats").tap()
        expect(page.locator("#sessions [aria-current]")).to_be_visible()
        assert page.evaluate(overflow) == [0, 0, 0, 360]
        button(page, "New chat").tap()
        expect(page.locator("#welcome")).to_be_visible()
        light = page.evaluate(background)
        page.emulate_media(color_scheme="dark")
        eventually(lambda: page.evaluate(background) != light, 20)
