"""Run by `test_frontends.py`, in a network namespace that has only loopback."""

import base64
import re
import threading

import httpx
import pytest
from playwright.sync_api import expect

from lastword_harness.frontends.base import WITHDRAWN
from tests.e2e.conftest import chunk, unique
from tests.e2e.frontends.rig import PAGES, USERS, servers, token
from tests.e2e.hosted import calls_with
from tests.e2e.shop_agent import LARGE, PIXEL, PNG, breaks_off, calls, says, says_slowly
from tests.support.browser import chromium
from tests.support.service import PATIENCE, eventually
from tests.support.upstream import Reply

pytestmark = pytest.mark.slow

PAY = 'On surface "card", I chose "pay". Its data: {"order": 7}'
DRAFT = f"Half an ans{WITHDRAWN}"


def only(*clients):
    return pytest.mark.parametrize("client", clients)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("shop")


@pytest.fixture(scope="module")
def running(provider, folder):
    with servers(provider, folder) as running:
        yield running


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture(params=USERS)
def client(request):
    return request.param


@pytest.fixture
def name():
    return unique()


@pytest.fixture
def customer(name):
    return token(name)


@pytest.fixture
def paid(folder, name):
    (folder / name).touch()
    return lambda: (folder / name).read_text().splitlines()


@pytest.fixture
def api(running, customer):
    headers = {"authorization": f"Bearer {customer}"}
    with httpx.Client(base_url=running[0].url, headers=headers, timeout=PATIENCE) as api:
        yield api


@pytest.fixture
def visit(browser, running, client, customer):
    expect.set_options(timeout=PATIENCE * 500)
    with browser.new_context() as context:
        page, crashes = context.new_page(), []
        page.on("pageerror", lambda error: crashes.append(error))

        def visit(agent="default", more=""):
            page.goto(f"{running[1]}/{client}?agent={agent}&token={customer}{more}")
            return PAGES[client](page)

        yield visit
        assert crashes == []


def texts(up):
    """What the model was last sent after its prompt."""
    return [message.get("content") or "" for message in up.requests[-1].json()["messages"][1:]]


def offered(request):
    return {tool["function"]["name"] for tool in request.json()["tools"]}


def stored(api):
    (listed,) = api.get("/api/sessions").json()["sessions"]
    return api.get(f"/api/sessions/{listed['id']}").json()


def approve_as_staff(api):
    staff = {"authorization": f"Bearer {token('ann', role='staff')}"}
    *_, waiting = api.get("/api/approvals", headers=staff).json()["approvals"]
    api.post(f"/api/approvals/{waiting['id']}", json={"approved": True}, headers=staff)
    eventually(lambda: not stored(api)["running"])


def pays_after(held):
    return Reply([chunk("I will pay "), held, *calls_with("pay", order=7).chunks])


def test_a_tool(visit, up):
    up.script(calls("refund"), says("Paid back."), says("You are welcome."))
    user = visit()
    user.say("Refund 7")
    user.sees("Paid back.")
    expect(user.calls).to_have_text(["refund: Refunded 7."])
    user.say("Thanks")
    user.sees("Paid back.", "You are welcome.")
    assert texts(up) == ["Refund 7", "", "Refunded 7.", "Paid back.", "Thanks"]


@pytest.mark.parametrize(("button", "told"), [("Approve", "Refunded 7."), ("Deny", "denied")])
def test_an_approval(visit, up, button, told):
    up.script(calls("refund"), says("Done."))
    user = visit("careful")
    user.say("Refund 7")
    user.press(button)
    user.sees("Done.")
    expect(user.calls).to_have_text([re.compile(told)])
    assert told in texts(up)[-1]
    assert len(up.requests) == 2


@pytest.mark.parametrize("meanwhile", [[], ["Sure."]])
def test_an_approval_that_is_for_staff(visit, up, api, meanwhile):
    up.script(calls("refund"), *map(says, meanwhile), says("Paid back."), says("It is."))
    user = visit("reserved")
    user.say("Refund 7")
    expect(user.calls).to_have_text(["refund: Waiting for an approval."])
    user.sees()
    if meanwhile:
        user.say("I will wait")
        user.sees("Sure.")
        expect(user.calls).to_have_text(["refund: Waiting for an approval."])
    approve_as_staff(api)
    user.say("Is it done?")
    user.sees(*meanwhile, "It is.")
    expect(user.calls.last).to_have_text("refund: Refunded 7.")
    assert (texts(up)[2], texts(up)[-2:]) == ("Refunded 7.", ["Paid back.", "Is it done?"])


def test_a_delegate_that_waited_for_staff_asks_the_user(visit, up, api, paid):
    up.script(
        calls_with("mixed", task="Swap 7"),
        calls("refund"),
        says("Sure."),
        calls("pay"),
        says("Soon."),
        calls("confirm"),
        says("Swapped."),
        says("All done."),
    )
    user = visit("boss")
    user.say("Swap 7")
    expect(user.calls).to_have_text([re.compile("Waiting")] * 2)
    user.sees()
    user.say("I will wait")
    user.sees("Sure.")
    approve_as_staff(api)
    user.say("And now?")
    expect(user.card).to_contain_text('{"order":7}')
    user.press("Approve")
    user.sees("Sure.", "Soon.", "All done.")
    for result in ("refund: Refunded 7.", "confirm: Changed.", "mixed: Swapped."):
        expect(user.calls.filter(has_text=result)).to_have_count(1)
    assert paid() == ["7"]


@pytest.mark.parametrize(("button", "picks"), [("Approve", 1), ("Deny", 0)])
def test_a_browser_tool_runs_only_once_it_is_approved(visit, up, button, picks):
    up.script(calls("pick"), says("Done."), says("Good."))
    user = visit("guarded")
    user.say("Pick one")
    expect(user.card).to_have_text('{"name":"pick","input":{"order":7}}')
    user.sees()
    assert user.page.evaluate("picks") == 0
    user.press(button)
    user.sees("Done.")
    assert texts(up)[-1] == ("Blue" if picks else "The user denied this call.")
    user.say("Thanks")
    user.sees("Done.", "Good.")
    assert user.page.evaluate("picks") == picks


def test_a_browser_tool_beside_an_approval_runs_once(visit, up):
    up.script(calls("pick", "refund"), says("Done."))
    user = visit("open-careful")
    user.say("Both")
    user.press("Approve")
    user.sees("Done.")
    assert (texts(up)[-2:], user.page.evaluate("picks")) == (["Blue", "Refunded 7."], 1)


@only("ag-ui", "copilotkit")
def test_a_browser_tools_invalid_call_never_reaches_the_page(visit, up):
    up.script(calls_with("pick"), says("Sorry."))
    user = visit("guarded")
    user.say("Pick one")
    user.sees("Sorry.")
    assert (user.calls.count(), user.page.evaluate("picks")) == (0, 0)


@only(*PAGES)
def test_a_card_shows_the_large_integer_that_is_paid(visit, up, paid):
    up.script(calls_with("pay", order=LARGE), says("Paid."))
    user = visit("guarded")
    user.say("Pay")
    expect(user.card).to_contain_text(str(LARGE))
    user.press("Approve")
    user.sees("Paid.")
    expect(user.calls).to_have_text([f'pay: {{"paid":"{LARGE}"}}'])
    assert paid() == [str(LARGE)]


def test_a_form_sends_a_large_integer_back_exactly(visit, up):
    up.script(calls_with("offer", order=LARGE), says("See."), says("Thanks."))
    user = visit()
    user.say("Show it")
    user.sees("See.")
    user.press("Pay now")
    user.sees("See.", "Thanks.")
    assert texts(up)[-1].endswith(f'{{"order": "{LARGE}"}}')


@only(*PAGES)
def test_no_tool_begins_after_stop(visit, up, api, paid):
    up.script(pays_after(held := threading.Event()), says("Paid."))
    user = visit()
    user.say("Pay 7")
    expect(user.replies).to_have_text(["I will pay"])
    user.stop()
    user.sees("I will pay")
    user.page.wait_for_timeout(500)  # the server can't be asked whether it has noticed
    held.set()
    eventually(lambda: not stored(api)["running"])
    session = stored(api)
    assert (paid(), session["messages"][-1]["content"][0]["status"]) == ([], "not_run")
    assert session["notes"][-1]["event"]["outcome"] == "cancelled"


@only("use-chat")
def test_a_tool_waits_for_a_page_that_reloads_and_then_runs_once(visit, up, api, paid):
    up.script(pays_after(held := threading.Event()), says("Paid."))
    user = visit(more=f"&thread={unique()}")
    user.say("Pay 7")
    expect(user.replies).to_have_text(["I will pay"])
    user.page.goto("about:blank")
    user.page.wait_for_timeout(500)
    held.set()
    eventually(lambda: "pending" in stored(api))
    user.page.wait_for_timeout(500)
    assert paid() == []
    user.page.go_back()
    user.sees("I will pay", "Paid.")
    assert paid() == ["7"]


@only("copilotkit")
def test_a_pin_reaches_its_tool_and_nothing_else(visit, up, api, paid, folder, running):
    pin, pays = "4917-2653", calls_with("pay", order=7, pin="[secret:code]")
    up.script(calls_with("sign_in"), says("Sign."), pays, says("Paid."), says("Bye."))
    user = visit("guarded")
    user.say("Pay 7")
    user.sees("Sign.")
    user.page.locator("input[type=password]").fill(pin)
    user.press("Sign")
    user.press("Approve")
    user.sees("Sign.", "Paid.")
    user.say("Thanks")
    user.sees("Sign.", "Paid.", "Bye.")
    assert paid() == [f"7 {pin}"]
    kept = [file.read_bytes() for file in folder.glob("sessions.db*")]
    assert any(b"[secret:code]" in data for data in kept)
    assert not any(pin.encode() in data for data in (*kept, *(r.body for r in up.requests)))
    assert pin not in str(stored(api)) + user.page.inner_text("main")


@pytest.mark.parametrize("again", [[], [calls("offer")]], ids=["told", "shown anew"])
def test_a_form_outlasts_regenerating_and_is_there_once(visit, up, client, again):
    up.script(calls("offer"), says("See."), *again, says("Look."), says("Here."), says("Thanks."))
    user = visit()
    user.say("Show 7")
    user.sees("See.")
    for reply in ("Look.", "Here."):
        user.press("Regenerate")
        user.sees(reply)
        expect(user.page.get_by_role("button", name="Pay now").last).to_be_visible()
    if not again or client == "copilotkit":  # assistant-ui draws each where its call is
        expect(user.page.get_by_role("button", name="Pay now")).to_have_count(1)
    user.press("Pay now")
    user.sees("Here.", "Thanks.")
    assert texts(up)[-1] == PAY


def test_a_cut_and_its_retry(visit, up, client):
    up.script(calls("offer"), says("See."), breaks_off(), says("Whole.", "Anew."), says("Good."))
    user = visit()
    user.say("Show 7")
    user.sees("See.")
    user.say("Hello")
    drafts = [] if client == "copilotkit" else [DRAFT]
    user.sees("See.", *drafts, "Whole.")
    expect(user.page.get_by_role("button", name="Pay now")).to_be_visible()
    user.say("Thanks")
    user.sees("See.", *drafts, "Whole.", "Good.")
    assert texts(up)[-4:] == ["See.", "Hello", "Whole.", "Thanks"]


@only("ai-sdk", "ag-ui")
def test_a_lasting_cut_is_an_error_and_can_be_tried_again(visit, up):
    up.script(breaks_off(), breaks_off(), says("Whole."))
    user = visit()
    user.say("Hello")
    user.sees(DRAFT, DRAFT)
    expect(user.page.get_by_role("alert").last).not_to_be_empty()
    user.press("Regenerate")
    expect(user.replies.last).to_have_text("Whole.")
    assert texts(up) == ["Hello"]


def test_attachments_reach_the_model_once(visit, up):
    up.script(says("A dot."), says("Good."), says("Better."))
    user = visit()
    user.attach("dot.png", "image/png", base64.b64decode(PIXEL))
    user.attach("note.txt", "text/plain", b"Leave it at the door.")
    user.say("Look")
    user.sees("A dot.")
    user.say("Thanks")
    user.sees("A dot.", "Good.")
    user.press("Regenerate")
    user.sees("A dot.", "Better.")
    for request in up.requests:
        assert (request.body.count(PNG.encode()), request.body.count(b"at the door")) == (1, 1)


def test_the_next_message_ends_a_turn_that_the_stop_button_left(visit, up):
    up.script(says("Hello."), says_slowly("Once upon", threading.Event(), ""), says("Good."))
    user = visit()
    user.say("Hello")
    user.sees("Hello.")
    user.say("A story")
    expect(user.replies.last).to_have_text("Once upon")
    user.stop()
    user.sees("Hello.", "Once upon")
    user.say("Never mind")
    user.sees("Hello.", "Once upon", "Good.")
    assert up.requests[1].peer_closed.wait(PATIENCE)
    assert texts(up)[:-1] == ["Hello", "Hello."]
    assert re.fullmatch("A story.*the user stopped.*Never mind", texts(up)[-1], re.DOTALL)


def test_editing_a_later_message_and_the_first(visit, up):
    up.script(*(says(f"Reply {n}.") for n in range(4)))
    user = visit()
    user.say("First")
    user.sees("Reply 0.")
    user.say("Account A")
    user.sees("Reply 0.", "Reply 1.")
    user.edit(1, "Account B")
    user.sees("Reply 0.", "Reply 2.")
    assert texts(up) == ["First", "Reply 0.", "Account B"]
    user.edit(0, "Other")
    user.sees("Reply 3.")
    assert texts(up) == ["Other"]


@only("ai-sdk", "ag-ui")
def test_going_on_from_another_branch(visit, up):
    up.script(says("A."), says("A again."), breaks_off(), says("B."), says("More."))
    user = visit()
    user.say("Account A")
    user.sees("A.")
    user.press("Regenerate")
    user.sees("A again.")
    user.edit(0, "Account B")
    user.sees(DRAFT, "B.")
    user.press("Previous")
    user.sees("A again.")
    user.press("Previous")
    user.sees("A.")
    user.say("Go on")
    user.sees("A.", "More.")
    assert texts(up) == ["Account A", "A.", "Go on"]


@pytest.mark.parametrize(
    ("how", "tool", "result"), [("regenerate", "refund", "Refunded 7."), ("edit", "pick", "Blue")]
)
def test_a_tool_that_ran_stays_visible_and_runs_no_more(visit, up, how, tool, result):
    up.script(calls(tool), says("Done."), says("Done before."), says("Good."))
    user = visit("open")
    user.say("Do it")
    user.sees("Done.")
    user.press("Regenerate") if how == "regenerate" else user.edit(0, "Do that")
    user.sees("Done before.")
    assert f'{tool} with {{"order": 7}} gave: "{result}"' in str(texts(up))
    user.say("Thanks")
    user.sees("Done before.", "Good.")
    expect(user.calls).to_have_text([f"{tool}: {result}"])
    assert texts(up)[1:] == ["Done before.", "Thanks"]
    assert (user.page.evaluate("picks"), len(up.requests)) == (int(tool == "pick"), 4)


def test_a_surfaces_button(visit, up):
    up.script(calls("offer"), says("See."), calls("confirm"), says("Thanks."), says("Bye."))
    user = visit()
    user.say("Show 7")
    user.sees("See.")
    user.press("Pay now")
    user.sees("See.", "Thanks.")
    expect(user.page.get_by_text("Paid in full")).to_be_visible()
    user.say("Bye")
    user.sees("See.", "Thanks.", "Bye.")
    assert texts(up)[3:] == ["See.", PAY, "", "Changed.", "Thanks.", "Bye"]


def test_a_button_that_leads_to_a_pages_tool_is_pressed_once(visit, up):
    up.script(calls("offer"), says("See."), calls("pick"), says("Blue it is."))
    user = visit("open")
    user.say("Show 7")
    user.sees("See.")
    user.press("Pay now")
    user.sees("See.", "Blue it is.")
    assert texts(up)[3:] == ["See.", PAY, "", "Blue"]


@only("ai-sdk", "ag-ui")
def test_regenerating_the_answer_to_a_button(visit, up):
    up.script(calls("offer"), says("See."), says("Thanks."), says("Many thanks."))
    user = visit()
    user.say("Show 7")
    user.sees("See.")
    user.press("Pay now")
    user.sees("See.", "Thanks.")
    user.press("Regenerate")
    user.sees("See.", "Many thanks.")
    assert texts(up)[3:] == ["See.", PAY]


@pytest.mark.parametrize("agent", ["default", "open"])
def test_an_agent_opts_in_to_a_pages_tools_and_context(visit, up, client, agent):
    up.script(says("Hello."))
    user = visit(agent)
    user.say("Hello")
    user.sees("Hello.")
    has_tools = agent == "open" or client != "ai-sdk"
    assert ("pick" in offered(up.requests[0])) == has_tools
    assert (b"looking at order 7" in up.requests[0].body) == (agent == "open")


@only("copilotkit")
def test_a_reload_shows_what_was_there(visit, up):
    up.script(calls("refund"), breaks_off(), says("Done."), says("A."), says("B."))
    user = visit("careful", f"&thread={unique()}")
    user.say("Refund 7")
    user.press("Approve")
    user.sees("Done.")
    user.say("Account A")
    user.sees("Done.", "A.")
    user.edit(1, "Account B")
    user.sees("Done.", "B.")
    user.page.reload()
    user.sees("Done.", "B.")
    expect(user.asked).to_have_text(["Refund 7", "Account B"])
    expect(user.calls).to_have_text(["refund: Refunded 7."])


@only("copilotkit")
def test_suggestions(visit, up, api):
    chips = calls_with(
        "copilotkitSuggest", suggestions=[{"title": "Track it", "message": "Where?"}]
    )
    up.script(says("It has shipped."), chips)
    user = visit(more="&suggest")
    user.say("Is 7 sent?")
    expect(user.page.get_by_test_id("copilot-suggestion")).to_have_text(["Track it"])
    asked = up.requests[-1]
    assert offered(asked) == {"copilotkitSuggest"}
    assert asked.json()["tool_choice"]["function"] == {"name": "copilotkitSuggest"}
    assert texts(up)[:2] == ["Is 7 sent?", "It has shipped."]
    assert len(api.get("/api/sessions").json()["sessions"]) == 1
