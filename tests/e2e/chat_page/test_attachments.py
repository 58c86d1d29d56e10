"""Files, sources, typed results and delegates on the chat page, in Chromium."""

import base64
from pathlib import Path

import pytest
from playwright.sync_api import expect

from tests.e2e.chat_page.steps import attach
from tests.e2e.pages import HOSTILE, TOKEN, button, visit
from tests.e2e.shop_agent import CITED, PDF, PIXEL, calls, cites, says, shop

pytestmark = pytest.mark.slow

PDF_BYTES = base64.b64decode(PDF.partition(",")[2])


@pytest.fixture(scope="module")
def site(provider):
    with shop(provider) as site:
        yield site


@pytest.fixture
def page(browser, site):
    with visit(browser, site.url, refusals=True) as page:
        yield page


def send(page, text, agent=None):
    if agent:
        page.locator("#agent").select_option(agent)
    page.locator("#message").fill(text)
    button(page, "Send").click()


def once_finished_and_after_a_reload(page):
    for _ in range(2):
        expect(page.locator(".verdict")).to_have_text(["Finished"])
        yield
        page.reload()


def saved(page, name):
    with page.expect_download() as download:
        page.locator("#turns").get_by_role("link", name=name).click()
    return download.value.suggested_filename, Path(download.value.path()).read_bytes()


def test_attached_files_and_a_tools_become_links(page, up):
    up.script(calls("receipt"), says("Here."))
    attach(page, {"a.pdf": PDF_BYTES, "wrong": b"x", HOSTILE: b"<script></script>"})
    button(page, "Remove wrong").click()
    send(page, "")
    for _ in once_finished_and_after_a_reload(page):
        expect(page.locator("#turns a")).to_have_text(["a.pdf", HOSTILE, "receipt.png"])
        expect(page.locator("#attached li")).to_have_count(0)
        expect(page.locator("#title, [aria-current] span")).to_contain_text(["a.pdf, <img"] * 2)
        assert saved(page, "a.pdf") == ("a.pdf", PDF_BYTES)
        assert saved(page, "receipt.png") == ("receipt.png", base64.b64decode(PIXEL))
        expect(page.locator(".blocks img")).to_have_js_property("naturalWidth", 1)
    assert PDF in up.requests[0].body.decode()


GIVE = """(box, [type, name, texts]) => {
  const data = new DataTransfer();
  data.items.add(new File([`from ${name}`], name, { type: "text/plain" }));
  for (const kind of texts) data.setData(kind, "cells");
  const init = { clipboardData: data, dataTransfer: data, bubbles: true, cancelable: true };
  return box.dispatchEvent(new (type === "paste" ? ClipboardEvent : DragEvent)(type, init));
}"""


def test_files_are_pasted_and_dropped(page, up):
    up.script(says("Read."))
    box = page.locator("#message")
    assert not box.evaluate(GIVE, ["paste", "pasted.txt", []])
    assert box.evaluate(GIVE, ["paste", "cells.txt", ["text/plain", "text/html"]])
    for type in ("dragover", "drop"):  # or the browser would leave the page for the file
        assert not page.locator("#scroller").evaluate(GIVE, [type, "dropped.txt", []])
    send(page, "See")
    for _ in once_finished_and_after_a_reload(page):
        expect(page.locator("#turns a")).to_have_text(["pasted.txt", "dropped.txt"])
    assert "from dropped.txt" in up.requests[0].body.decode()


def test_an_edit_keeps_its_files(page, up):
    up.script(says("One."), says("Two."))
    attach(page, {"a.pdf": PDF_BYTES, "b.txt": b"unwanted"})
    send(page, "See")
    button(page, "Edit").click()
    button(page, "Remove b.txt").click()
    send(page, "See again")
    expect(page.locator(".markdown")).to_have_text(["Two."])
    expect(page.locator("#turns a")).to_have_text(["a.pdf"])
    assert PDF in up.requests[1].body.decode()
    assert "unwanted" not in up.requests[1].body.decode()


def test_a_link_and_a_picture_work_with_a_token(browser, provider, up):
    up.script(calls("receipt"), says("Yes."))
    with (
        shop(provider, f'access_tokens = ["{TOKEN}"]') as site,
        visit(browser, site.url, refusals=True) as page,
    ):
        page.get_by_label("Access token").fill(TOKEN)
        button(page, "Continue").click()
        attach(page, {"é.pdf": PDF_BYTES})
        send(page, "See")
        assert saved(page, "é.pdf") == ("é.pdf", PDF_BYTES)
        expect(page.locator(".blocks img")).to_have_js_property("naturalWidth", 1)


def test_sources_are_text_and_only_the_web_is_linked(page, up):
    up.script(cites("Yes.", CITED, {"url": "javascript:alert(1)", "title": HOSTILE}))
    send(page, "May I?")
    for _ in once_finished_and_after_a_reload(page):
        expect(page.locator(".sources li")).to_have_text(["Terms", HOSTILE])
        expect(page.locator(".sources a")).to_have_attribute("href", CITED["url"])


@pytest.mark.parametrize(
    ("text", "marks"),
    [("A[1] A[2] B[3]", ["[1] [2]", "[3]"]), ("🙂[1] A[1] B[2]", ["[1]", "[2]"])],
    ids=["by citation", "by page"],
)
def test_a_page_cited_twice_keeps_both_quotes_and_the_texts_numbers(page, up, text, marks):
    cited = [("a", "One"), ("a", "Two"), ("b", "Three")]
    sources = [
        {"url": f"https://{name}.example/", "content": quote, "end_index": 5 * at + 4}
        for at, (name, quote) in enumerate(cited)
    ]
    up.script(cites(text, *sources))
    send(page, "May I?")
    for _ in once_finished_and_after_a_reload(page):
        expect(page.locator(".sources q")).to_have_text(["One", "Two", "Three"])
        assert [li.get_attribute("data-marks") for li in page.locator(".sources li").all()] == marks


def test_a_typed_result_is_shown_and_its_correction_is_no_question(page, up):
    up.script(says("Seven."), calls("final_result"))
    send(page, "Which?", "typed")
    for _ in once_finished_and_after_a_reload(page):
        expect(page.locator(".output pre")).to_have_text('{ "order": 7 }')
        expect(page.locator(".blocks > *")).to_have_count(3)  # with the first answer and the call


def test_every_call_of_a_delegate_is_shown(page, up):
    up.script(calls("default"), calls("receipt"), says("Here."), says("Done."))
    send(page, "Go", "boss")
    for _ in once_finished_and_after_a_reload(page):
        shown = ["DoneTool default", "DoneTool receipt, for default"]
        expect(page.locator(".call summary")).to_have_text(shown)


def test_a_delegates_approval(page, up):
    up.script(calls("default"), calls("refund"), says("Paid."), says("Done."))
    send(page, "Go", "boss")
    for _ in range(2):
        waiting = ["WaitingTool default", "Needs approvalTool refund, for default"]
        expect(page.locator(".call summary")).to_have_text(waiting)
        page.reload()
    button(page, "Approve").click()
    for _ in once_finished_and_after_a_reload(page):
        expect(page.locator(".call .state")).to_have_text(["Done", "Done"])
