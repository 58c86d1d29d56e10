"""The status page in Chromium, against a running server and a scripted provider."""

import re
import sqlite3
import time
from contextlib import closing, contextmanager, suppress
from urllib.parse import urlencode

import httpx
import pytest
from playwright.sync_api import expect

from lastword.records.record import first_id_at
from lastword.web.routes import STATIC
from tests.e2e.conftest import (
    ANSWER,
    CHAT,
    DONE,
    WORD,
    asking,
    chunk,
    event,
    question,
    record_of,
    unique,
    wire,
)
from tests.e2e.pages import HOSTILE, PHONE, TOKEN, button, call_as_a_foreign_page, visit
from tests.support.programs import ROOT
from tests.support.service import Service, eventually
from tests.support.upstream import Reply

pytestmark = pytest.mark.slow

CONFIG = """
capture = "failures"
silence_threshold = 0.2

[upstreams.priced]
base_url = "{url}"
prices.m = {{ input = 1000000, output = 1000000 }}

[upstreams.waiting]
base_url = "{url}"
retries = 1

[upstreams.retrying]
base_url = "{url}"
retries = 1
retry_backoff = 0.01

[upstreams.capped]
base_url = "{url}"
mode = "hold"
max_hold_bytes = 1000

[upstreams.backed]
base_url = "{closed}"
fallbacks = ["openai"]

[upstreams.closed]
base_url = "{closed}"
"""
CUT = [WORD]
TOO_FAST = Reply([b"{}"], status=429, headers={"retry-after": "30"})
LIMITED = [WORD, chunk(finish="length"), DONE]


@pytest.fixture(scope="module")
def client():
    with httpx.Client(timeout=60) as client:
        yield client


@pytest.fixture(scope="module")
def config(provider, closed_url):
    return CONFIG.format(url=provider.url, closed=closed_url)


@pytest.fixture(scope="module")
def site(provider, config):
    with Service(upstream=provider.url, config=config) as service:
        yield service


@pytest.fixture
def call(client, site, up):
    """Relays one request that the provider answers with these replies, and gives its stream id."""

    def call(*replies, to=site, upstream="openai", model="m", caller="tests", path=CHAT):
        if replies:
            up.script(*(each if isinstance(each, Reply) else Reply(each) for each in replies))
        url, headers = f"{to.url}/{upstream}{path}", {"x-lastword-caller": caller}
        with (
            client.stream("POST", url, json=question(model), headers=headers) as reply,
            suppress(httpx.RemoteProtocolError),
        ):
            reply.read()
        return to.record(reply)["id"]

    return call


def named(chunks, request_id):
    headers = {"content-type": "text/event-stream", "x-request-id": request_id}
    return Reply(chunks, headers=headers)


@contextmanager
def status(browser, site, query=None, **options):
    with visit(browser, site.url, path="/healthz", **options) as page:
        page.clock.install()
        page.goto(f"{site.url}/?{urlencode(query or {}, doseq=True)}")
        yield page


def next_refresh(page):
    """Lets the page's own timer fire, and waits until the answer is shown."""
    before = page.locator("#updated").text_content()
    page.clock.fast_forward(6000)
    expect(page.locator("#updated")).not_to_have_text(before)


def link(page, name):
    return page.get_by_role("link", name=name, exact=True)


def rows(page):
    return page.locator("#list tbody tr")


def search(page, text):
    page.get_by_role("searchbox").fill(text)
    page.keyboard.press("Enter")


def test_every_documented_diagnostic_has_advice():
    manual = (ROOT / "docs/auditor.md").read_text()
    documented = re.findall(r"^\| `(\w+)` \| (?:error|warning)", manual, re.MULTILINE)
    advice = (STATIC / "status/diagnostics.js").read_text()
    assert "missing_terminal" in documented
    assert set(re.findall(r"^  (\w+): \[", advice, re.MULTILINE)) == set(documented)


def test_from_no_traffic_to_the_request_id_of_a_cut(browser, up, config, call):
    clipboard = ["clipboard-read", "clipboard-write"]
    with (
        Service(upstream=up.url, config=config) as site,
        status(browser, site, permissions=clipboard) as page,
    ):
        button(page, "Copy the base_url of openai").click()
        expect(page.get_by_role("status")).to_have_text("Copied")
        assert page.evaluate("navigator.clipboard.readText()") == f"{site.url}/openai/v1"
        call(to=site, upstream="mistyped")
        page.clock.fast_forward(6000)
        expect(page.locator("#models")).to_contain_text(f"{site.url}/openai/v1")

        for _ in range(3):
            call(ANSWER, to=site, model="sound")
        call(LIMITED, to=site, model="shaky")
        call(named(CUT, "req_cut"), to=site, model="shaky")
        call(named([], "req_first"), ANSWER, to=site, upstream="retrying")
        page.clock.fast_forward(6000)
        expect(page.locator(".number")).to_have_text(["66.6%", "2", "1", "0"])
        expect(page.locator(".legend a")).to_have_text(["Finished 4", "Cut short 1", "Cut off 1"])
        expect(page.locator(".legend small")).to_contain_text(["reached a limit", "stream ended"])
        bar = page.locator(".plot [data-outcome=transport_closed]")
        expect(bar).to_have_css("fill", "rgb(255, 133, 192)")
        worst = page.locator("#models tbody tr").first.locator("td")
        expect(worst).to_contain_text(["openai / shaky", "2", "0.0%", "1", "0", "Cut off 1"])
        expect(rows(page)).to_contain_text(["req_first", "req_cut", "Cut short", "404"])

        page.get_by_text("Base URLs for clients").click()
        expect(page.locator("#base-urls")).to_contain_text(f"{site.url}/openai/v1")

        link(page, "7 days").click()
        expect(page.get_by_role("slider")).to_have_attribute("aria-valuemax", "56")
        link(page, "openai / shaky").click()
        expect(rows(page)).to_have_count(2)
        assert page.url == f"{site.url}/?window=7d&upstream=openai&model=shaky"
        link(page, "Cut off").click()
        expect(page.locator(".diagnostics")).to_contain_text(re.compile("missing_terminal.*retry"))
        page.reload()
        button(page, "Copy the provider's request id").click()
        expect(page.get_by_role("status")).to_have_text("Copied")
        assert page.evaluate("navigator.clipboard.readText()") == "req_cut"
        page.go_back()
        expect(rows(page)).to_have_count(2)


def leave(site, up, reply, seconds, upstream="openai"):
    """A client that gives up, and its stream's id."""
    up.script(reply)
    asked = len(up.requests)
    with asking(site, upstream, headers=[f"x-lastword-caller: {(caller := unique())}"]):
        eventually(lambda: len(up.requests) > asked and up.requests[-1].replied.is_set())
        time.sleep(seconds)
    return record_of(site, caller)["id"]


def test_each_kind_of_ending_is_explained(browser, site, call, up):
    accounts = {
        call(ANSWER): "got its last word.*act: nobody\\.",
        call(CUT): "without the model's last word.*was 200.*act: the provider behind openai",
        call(LIMITED): "reached a limit.*“length”.*act: nobody on call",
        call(Reply([b"{}"], status=400)): "answered HTTP 400.*act: the caller",
        call(Reply([b"{}"], status=503)): "answered HTTP 503.*act: the provider",
        call(upstream="closed"): "No reply had come.*can reach its base URL",
        call(CUT * 20, upstream="capped"): "Lastword ended.*runs Lastword.*Raise max_hold_bytes",
        call(
            Reply([b"{}"], status=402), upstream="backed"
        ): "No reply had come.*fallback openai failed too.*Check the key.*behind backed",
        call([event({"error": {"code": 400}})]): "error inside its reply.*act: the caller",
        call(upstream="nowhere"): "No provider was asked.*act: the caller",
        call([], ANSWER, upstream="retrying"): "after a rescue.*“Cut off”.*2 attempts.*for now",
        call(Reply([b"{}"]), path="/v1/embeddings"): "relayed unjudged.*act: nobody",
        call(upstream="closed", path="/v1/embeddings"): "No reply had come.*act: the provider",
        call([event({"error": {"code": "context_length_exceeded"}})]): "act: the caller.*length",
        call([event({"error": {"code": "insufficient_quota"}})]): "act: the caller.*out of quota",
        call([WORD, chunk(finish="odd"), DONE]): "does not know.*on call. The answer may well",
        call(Reply(CUT, ending="reset", pause=0.05)): "Connection broke.*had part of the reply",
        call([], [], upstream="retrying"): "All its retries were used",
        call(Reply([b"{}"], status=500)): "because retries is 0",
        leave(site, up, Reply(CUT, ending="stall"), 0.5): "was silent for .*act: the provider",
        leave(
            site, up, TOO_FAST, 0.3, "waiting"
        ): "HTTP 429.*client left after .*try again.*rate limit",
    }
    with status(browser, site) as page:
        for id, account in accounts.items():
            search(page, id.upper())
            expect(page).to_have_url(f"{site.url}/?stream={id}")
            expect(page.locator(".account")).to_contain_text(re.compile(account))
            assert not re.search("null|undefined|NaN|false", page.inner_text("#stream"))
            assert "trust_done" not in page.inner_text("#stream")
            if "No reply had come" in account:
                expect(page.locator(".diagnostics")).to_have_count(0)


def test_it_finds_the_request_id_of_any_attempt(browser, site, call):
    first, shared = unique(), unique()
    call(named([], first), named(ANSWER, shared), upstream="retrying")
    call(named(ANSWER, shared))
    with status(browser, site, refusals=True) as page:
        search(page, f" {first} ")
        attempts = page.get_by_role("table", name="Attempts").locator("tbody tr")
        expect(attempts).to_contain_text([first, shared])
        expect(page.locator(".diagnostics")).to_contain_text("missing_terminal · attempt 1")
        search(page, shared)
        expect(rows(page)).to_contain_text([shared, shared])
        search(page, "0" * 24)
        expect(page.locator("#list")).to_contain_text("No stream has this id")


def test_the_url_filters_and_pages_the_list(browser, site, call):
    caller = unique()
    call(LIMITED, caller=caller)
    for _ in range(20):
        call(CUT, caller=caller)
    call(ANSWER, caller=caller)
    with status(browser, site, {"caller": caller, "upstream": ""}) as page:
        expect(rows(page)).to_contain_text(["Cut off"] * 20)
        link(page, "Older").click()
        expect(rows(page)).to_have_text([re.compile("^Cut short")])
        link(page, "All").click()
        expect(rows(page).first).to_contain_text("Finished")
        page.goto(f"{site.url}/?caller={caller}&outcome=completed&outcome=incomplete")
        expect(rows(page)).to_have_text([re.compile("^Finished"), re.compile("^Cut short")])
        link(page, "Remove the filter outcome: completed").click()
        expect(rows(page)).to_have_count(1)


def test_a_refresh_disturbs_neither_focus_nor_selection(browser, site, call):
    caller, request_id = unique(), unique()
    id = call(named(CUT, request_id), caller=caller)
    with status(browser, site, {"caller": caller}) as page:
        page.get_by_role("searchbox").fill("half typ")
        page.get_by_text("As a table").click()
        oldest = page.locator(f"[data-key='{id}'] a").first
        oldest.focus()
        call(CUT, caller=caller)
        next_refresh(page)
        expect(rows(page)).to_have_count(2)
        expect(oldest).to_be_focused()
        expect(page.get_by_role("table", name="Outcomes over time")).to_be_visible()
        expect(page.get_by_role("searchbox")).to_have_value("half typ")

        page.get_by_text(request_id).select_text()
        call(CUT, caller=caller)
        next_refresh(page)
        assert page.evaluate("String(getSelection())") == request_id
        expect(rows(page)).to_have_count(2)

        page.evaluate("getSelection().empty()")
        oldest.focus()
        for _ in range(18):  # which would push the focused row off the page
            call(CUT, caller=caller)
        next_refresh(page)
        expect(oldest).to_be_focused()
        oldest.blur()
        next_refresh(page)
        expect(rows(page)).to_have_count(20)


def test_markup_stays_text_wherever_it_comes_from(browser, site, call):
    id = call(named(CUT, HOSTILE), model=HOSTILE, caller=HOSTILE)
    path = "/nowhere/<img/src=x/onerror=document.title=1><b>bold</b>"
    with wire(site, f"GET {path}") as sock:
        odd = re.search(rb"x-lastword-stream-id: (\w+)", sock.recv(1 << 16))[1].decode()
    record = site.record(id)
    site.record(odd)
    views = [
        ({"model": HOSTILE}, "#models, #chips, #list", HOSTILE),
        ({"caller": record["caller"]}, "#caller", record["caller"]),
        ({"stream": id}, ".ticket", HOSTILE),
        ({"q": f"{HOSTILE}?"}, "#filters", HOSTILE),
        ({"stream": id}, ".account", f"“{record['caller']}” called {HOSTILE}"),
        ({"stream": id}, ".facts .copyable >> nth=0", HOSTILE),
        ({"stream": odd}, ".facts", path),
    ]
    assert record["caller"].startswith("<img")
    with status(browser, site) as page:
        for query, where, text in views:
            page.goto(f"{site.url}/?{urlencode(query)}")
            expect(page.locator(where)).to_contain_text([text] * len(where.split(",")))
            expect(page.locator("main :is(img, script, b)")).to_have_count(0)
            assert page.title().endswith("Lastword")


def test_it_works_by_keyboard_alone(browser, site, call):
    call(CUT)
    with status(browser, site) as page:
        chart, keys = page.get_by_role("slider"), page.keyboard
        page.locator(".legend a").last.focus()
        keys.press("Tab")
        expect(chart).to_be_focused()
        keys.press("Home")
        keys.press("ArrowRight")
        expect(chart).to_have_attribute("aria-valuenow", "2")
        expect(chart).to_have_attribute("aria-valuetext", re.compile(r"\d\d:\d\d · No replies"))
        for key in ("Tab", "Tab", "Enter"):
            keys.press(key)
        expect(page.locator("#list-title")).to_be_focused()
        rows(page).first.get_by_role("link").first.press("Enter")
        expect(page.get_by_role("heading", name="What happened")).to_be_focused()


def test_nothing_overflows_a_phone_in_light_or_dark(browser, site, call):
    word = "w" * 60
    id = call(named(CUT, word), model=word, caller=word)
    width = "[document.documentElement.scrollWidth, innerWidth]"
    with status(browser, site, {"model": word, "window": "7d"}, **PHONE) as page:
        expect(rows(page)).to_have_count(1)
        assert page.evaluate(width) == [360, 360]
        page.locator(f"[data-key='{id}'] a").first.tap()
        expect(page.locator(".account")).to_be_in_viewport()
        assert page.evaluate(width) == [360, 360]
        expect(page.locator(".account")).to_have_css("background-color", "rgb(255, 255, 255)")
        page.emulate_media(color_scheme="dark")
        expect(page.locator(".account")).to_have_css("background-color", "rgb(20, 22, 28)")


def test_a_bad_address_or_a_refusal_is_explained(browser, site):
    with status(browser, site, refusals=True) as page:
        for query, words in {
            "outcome=nonsense": "filter that can't be used.*outcome",
            f"stream={'0' * 24}": "not in the log.*not ended",
            "stream=..": "not in the log.*24 hex digits",
        }.items():
            page.goto(f"{site.url}/?{query}")
            expect(page.get_by_role("alert")).to_contain_text(re.compile(words))
        call_as_a_foreign_page(page)
        link(page, "Start over").click()
        expect(page.get_by_role("alert")).to_contain_text(re.compile("refused.*allowed_origins"))
        page.unroute_all(behavior="wait")


def test_it_asks_for_a_token_and_says_that_the_log_is_off(browser, up):
    config = f'access_tokens = ["{TOKEN}"]\nstream_log = false\n'
    with (
        Service(upstream=up.url, config=config) as site,
        status(browser, site, refusals=True) as page,
    ):
        page.get_by_label("Access token").fill("wrong")
        page.keyboard.press("Enter")
        expect(page.get_by_text("That token was refused.")).to_be_visible()
        button(page, "Cancel").click()
        button(page, "Try again").click()
        page.get_by_label("Access token").fill(TOKEN)
        page.keyboard.press("Enter")
        expect(page.locator("#notice")).to_contain_text("The stream log is off")


def test_it_marks_old_figures_while_the_database_is_down(browser, site, call):
    call(CUT)
    with status(browser, site, refusals=True) as page:
        expect(rows(page).first).to_be_visible()
        (file,) = site.folder.rglob("*-streams.db")
        with closing(sqlite3.connect(file, timeout=60, isolation_level=None)) as database:
            database.execute("ALTER TABLE lastword_streams RENAME TO away")
            try:
                page.clock.fast_forward(6000)
                notice = page.get_by_role("alert")
                expect(notice).to_contain_text(re.compile("database can't be used.*out of date"))
                expect(rows(page).first).to_be_visible()
            finally:
                database.execute("ALTER TABLE away RENAME TO lastword_streams")
        next_refresh(page)
        expect(notice).to_be_empty()


def test_a_stream_that_is_not_audited_shows_with_its_path(browser, provider, config, call):
    with Service(upstream=provider.url, config=config) as site:
        call(ANSWER, to=site)
        with status(browser, site) as page:
            expect(page.locator("#figures .card")).to_have_count(3)
            call(ANSWER, to=site, path="/v1/run")
            next_refresh(page)
            expect(page.locator("#figures .card").last).to_contain_text("Streams not audited1")
            link(page, "Streams not audited").click()
            expect(rows(page)).to_have_count(1)
            expect(rows(page)).to_contain_text("/openai/v1/run")
            rows(page).get_by_role("link", name="Not audited").click()
            expect(page.locator("#stream")).to_contain_text("No mode applied")
            expect(page.locator("#stream")).not_to_contain_text("observe")


def test_filters_and_the_window_apply_to_every_part(browser, site, call):
    caller, model = unique(), unique()
    for reply in (ANSWER, CUT, CUT):
        call(reply, model=model, caller=caller)
    call(Reply([b"{}"], status=400), model=model, caller=caller)
    call([], ANSWER, upstream="retrying", model=model, caller=caller)
    call(CUT, model=model)
    call(CUT, caller=caller)
    old = call(CUT, model=model, caller=unique())
    with closing(sqlite3.connect(next(site.folder.rglob("*-streams.db")), timeout=60)) as log, log:
        eventually(lambda: httpx.get(f"{site.url}/api/streams/{old}").is_success)
        long_ago = first_id_at(time.time() - 3 * 3600) + old[14:]
        log.execute(
            "UPDATE lastword_streams SET id = ?, caller = ? WHERE id = ?", (long_ago, caller, old)
        )
    with status(browser, site, {"model": model}) as page:
        page.get_by_label("Caller", exact=True).select_option(caller)
        expect(page.locator(".number")).to_have_text(["50.0%", "3", "1", "0"])
        expect(page.locator("#figures")).to_contain_text(
            "2 of 4 replies, leaving out 1 that callers"
        )
        expect(page.locator(".legend a")).to_have_text(["Finished 2", "Failed 1", "Cut off 2"])
        expect(page.locator("#models tbody tr")).to_have_count(2)
        for figure, number in (("Rescued", 1), ("Failures that HTTP called 200", 3)):
            page.locator("#figures").get_by_role("link", name=figure).click()
            expect(rows(page)).to_have_count(number)
        page.locator(".legend").get_by_role("link", name="Cut off 2").click()
        expect(rows(page)).to_have_count(2)
        expect(page.locator(".legend a")).to_have_text(["Cut off 2"])
        link(page, "6 hours").click()
        expect(rows(page)).to_have_count(3)


def test_a_model_that_only_fails_has_a_row_and_a_misspelt_one_does_not(browser, site, call):
    caller, new, misspelt = unique(), unique(), unique()
    call(Reply([b"{}"], status=500), model=new, caller=caller)
    call(Reply([b"{}"], status=404), model=misspelt, caller=caller)
    with status(browser, site, {"caller": caller}) as page:
        expect(page.locator("#models tr", has_text=new)).to_contain_text("0.0%")
        link(page, "openai / other models").click()
        expect(rows(page)).to_have_text([re.compile(misspelt)])
        page.goto(f"{site.url}/?model={misspelt}")
        expect(page.locator("#models")).to_contain_text("counted under other models")


def test_the_cost_the_ticket_and_the_capture(browser, site, call, tmp_path):
    caller = unique()
    id = call(named(CUT, "req_7"), upstream="priced", caller=caller)
    clipboard = ["clipboard-read", "clipboard-write"]
    with status(
        browser, site, {"caller": caller}, permissions=clipboard, timezone_id="Asia/Tokyo"
    ) as page:
        cost = page.locator("#figures .card", has_text="Cost of broken")
        expect(cost).to_contain_text(re.compile(r"\$[1-9].*is estimated"))
        expect(rows(page).locator("time")).to_contain_text("GMT+9")
        link(page, "Cut off").click()
        button(page, "Copy the text for a support ticket").click()
        expect(page.get_by_role("status")).to_have_text("Copied")
        ticket = page.evaluate("navigator.clipboard.readText()")
        for words in (
            "POST /v1/chat/completions",
            "Z\n",
            "id: req_7",
            "status: 200",
            "final event",
        ):
            assert words in ticket
        with page.expect_download() as saving:
            link(page, "Download").click()
        assert saving.value.suggested_filename == f"{id}-1.capture.jsonl"
        assert "Hello" in saving.value.path().read_text()
        search(page, call(LIMITED))
        expect(page.locator(".account")).to_contain_text("Cut short")
        expect(page.locator(".ticket")).to_have_count(0)


def test_each_provider_gets_a_ticket_of_its_own(browser, site, call):
    id = call(named(CUT, "req_second"), upstream="api/llm/backed")
    with status(browser, site, {"stream": id}) as page:
        first, second = (
            page.locator("section", has=page.locator(".ticket")).nth(n) for n in (0, 1)
        )
        expect(first).to_contain_text(re.compile("behind backed.*could not connect", re.DOTALL))
        expect(second).to_contain_text(f"POST {CHAT} failed")
        expect(first).not_to_contain_text("req_second")
        expect(second).to_contain_text(re.compile("behind openai.*req_second", re.DOTALL))


def test_back_finds_the_same_place_and_an_outage_shows_wherever_you_are(browser, site, call):
    caller, request_id = unique(), unique()
    for _ in range(20):
        call(named(CUT, request_id), caller=caller)
    with status(browser, site, refusals=True) as page:
        search(page, request_id)
        expect(rows(page)).to_have_count(20)
        last = rows(page).last.get_by_role("link").first
        for back in (page.go_back, link(page, "← Back to the list").click):
            last.scroll_into_view_if_needed()
            place = page.evaluate("scrollY")
            last.click()
            expect(page.locator(".account")).to_be_visible()
            back()
            expect(last).to_be_focused()
            assert page.evaluate("scrollY") == place > 500
            expect(page.get_by_role("searchbox")).to_have_value(request_id)
        page.route("**/api/**", lambda route: route.abort())
        page.clock.fast_forward(6000)
        expect(page.get_by_text("can't be reached")).to_be_in_viewport()


def test_find_on_an_empty_log_and_on_a_phone_with_large_text(browser, up):
    with Service(upstream=up.url) as site, status(browser, site, **PHONE) as page:
        page.evaluate("document.documentElement.style.fontSize = '200%'")
        expect(button(page, "Find")).to_be_in_viewport(ratio=1)
        search(page, "req_none")
        expect(page.locator("#list")).to_contain_text("No stream has this id")
