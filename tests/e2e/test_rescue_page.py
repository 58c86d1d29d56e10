"""What the status page says of rescues, in Chromium."""

import re

import pytest
from playwright.sync_api import expect

from lastword.web.routes import STATIC
from lastword_auditor.wire import NotRetried, Rescue
from tests.e2e.pages import PHONE, visit
from tests.e2e.rescuing import CUT, NOT_RESCUED, REPEATABLE, RESCUED, Case, config
from tests.support.service import Service

pytestmark = pytest.mark.slow

HAD = r"had \d+ bytes of the reply"
ACCOUNTS = {
    "retry": r"none of the answer yet, and Lastword asked again.*rescue cost \d+ ms and about \$",
    "fallback": "fallback priced / m.*turned to a fallback.*and no money",
    "reconnect": f"{HAD}, and Lastword reconnected.*and no money",
    "after_reasoning": f"{HAD}.*only reasoning.*all from one attempt",
    "replay": f"{HAD}.*repeated that part exactly",
    "continuation": rf"{HAD}.*go on from that text.*\$101",
    "text_shown": "could not be rescued: the client had text already",
    "bound": "could not be rescued.*an id that the provider stores",
    "diverged": f"without the model's last word.*{HAD}.*not the same answer.*Trying cost",
    "restarts": "starts its answer anew",
    "retries_used": "sent the same request again. All its retries were used. Trying cost",
}


@pytest.fixture(scope="module")
def site(provider):
    with Service(upstream=provider.url, config=config(provider.url)) as service:
        yield service


def test_every_method_and_reason_has_words():
    words = (STATIC / "status/rescue.js").read_text()
    assert set(re.findall(r"^  (\w+):", words, re.MULTILINE)) == {*Rescue, *NotRetried}


def test_each_rescue_and_each_refusal_is_explained(browser, site, up, send):
    with visit(browser, site.url, path="/", **PHONE) as page:
        for name, case in (RESCUED | NOT_RESCUED).items():
            page.goto(f"{site.url}/?stream={case.play(site, up, send)['id']}")
            expect(page.locator(".account")).to_contain_text(re.compile(ACCOUNTS[name]))
            assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
            if name == "diverged":
                second = page.get_by_role("table", name="Attempts").locator("tbody tr").last
                expect(second).to_contain_text(re.compile(r"Dropped.*Replay, at \d+ bytes"))


def test_from_a_lost_answer_to_the_command_that_turns_rescue_on(browser, site, up, send):
    name, command = "Rescue mode could have tried", "lastword serve --mode rescue"
    for fields in (REPEATABLE, {}, {}):
        Case([CUT], fields).play(site, up, send, **{"x-lastword-mode": "guard"})
    with visit(browser, site.url, path="/") as page:
        figure = page.locator(f"[data-key='{name}'] dd")
        note = f"Of 3 answers lost in observe or guard. Turn it on: {command}"
        expect(figure).to_have_text(["1", note])
        page.get_by_role("link", name=name).click()
        expect(page.locator("#list-title")).to_contain_text("could have tried to save")
        page.locator("#list").get_by_role("link", name="Cut off").click()
        expect(page.locator(".account")).to_contain_text(f"tried to save it: {command}")
