"""The list of chats, when it is long."""

import pytest
from playwright.sync_api import expect

from tests.e2e.chat_page.steps import post, says
from tests.e2e.pages import button

pytestmark = pytest.mark.slow
OPENING = "I have a question about the delivery of my order number"


@pytest.fixture(scope="module")
def chats(site, provider):
    provider.script(says("Hi"))
    for number in range(100, 135):
        post(site, f"{OPENING} {number}, café")


@pytest.fixture
def page(chats, page):
    expect(page.locator("#session-list li")).to_have_count(30)
    return page


def test_titles_are_shown_in_full(page):
    title = page.locator("#session-list a span").first
    expect(title).to_contain_text("134")
    hidden = "(it) => [it.scrollWidth - it.clientWidth, it.scrollHeight - it.clientHeight]"
    assert title.evaluate(hidden) == [0, 0]


def test_a_search_filters_the_chats_and_says_how_far_it_looked(page):
    page.get_by_role("searchbox").fill("CAFE 104")
    expect(page.locator("#found")).to_have_text("0 of the latest 30")
    button(page, "Show older").click()
    expect(page.locator("#session-list a span")).to_have_text([f"{OPENING} 104, café"])


def test_deleting_leaves_the_list_where_it_was(page):
    button(page, f"Delete {OPENING} 110, café").click()
    button(page, "Delete").click()
    expect(page.get_by_role("link", name=f"{OPENING} 110")).to_have_count(0)
    neighbour = page.get_by_role("link", name=f"{OPENING} 109")
    expect(neighbour).to_be_in_viewport()
    expect(neighbour).to_be_focused()
