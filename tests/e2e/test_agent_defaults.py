"""What a hosted agent does with no further settings: approvals, stored calls and secrets."""

import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from tests.e2e.bank import TOKEN, Bank, calls_in, decide, queue, teller, users
from tests.e2e.conftest import DONE, chunk, unique
from tests.e2e.hosted import CANCELLED, COMPLETED, Client, ending, of, refusal, says
from tests.support.postgres import DATABASES
from tests.support.service import eventually
from tests.support.upstream import Reply

WAITS = ("done", "tool_use")
AS_MODEL = "/api/openai/v1/chat/completions"


@pytest.fixture(scope="module", params=DATABASES)
def bank(request, tmp_path_factory, provider):
    url = request.param == "postgresql" and request.getfixturevalue("postgres").new_database()
    return Bank(tmp_path_factory.mktemp("bank"), provider, "turn_lease = 2", url)


@pytest.fixture(scope="module")
def service(bank):
    with bank.serve() as chat:
        chat.service.expects_tracebacks = True
        yield chat.service


@pytest.fixture
def user(service, up):
    up.script(teller)
    with users(service) as user:
        yield user


@pytest.fixture
def customer(user):
    return user()


@pytest.fixture
def staff(user):
    return user(role="staff")


def tell(customer, message, **body):
    return customer.turn("s", agent="bank", message=message, **body)


def settled(customer):
    return eventually(lambda: not (session := customer.session("s"))["running"] and session)


def statuses(customer):
    return [(call["name"], call.get("status")) for call in calls_in(settled(customer))]


def heard(up):
    return json.dumps(up.requests[-1].json()["messages"])


def asking(text):
    return {"messages": [{"role": "user", "content": text}]}


# An approval belongs to the tool


def test_a_delegate_is_internal_unless_it_is_public(customer, service):
    listed = customer.get("/api/sessions").json()["agents"]
    assert ("billing" in listed, "desk" in listed) == (False, True)
    assert refusal(customer.ask("s", agent="billing", message="pay 5")) == (404, "unknown_agent")
    assert customer.post(AS_MODEL, json={"model": "billing", **asking("pay 5")}).status_code == 404
    assert ending(customer.turn("s", agent="desk", message="Hello")) == COMPLETED
    with Client(service, headers={"x-lastword-token": TOKEN}) as operator:
        assert "public = true" in operator.ask("s", agent="billing", message="pay 5").text


def test_a_delegate_that_has_the_same_tool_needs_the_same_approval(bank, customer, staff):
    assert ending(tell(customer, "billing refund 5")) == WAITS
    (approval,) = queue(staff, customer)
    assert bank.paid(approval) == []
    assert decide(staff, approval).json()["status"] == "done"
    assert statuses(customer) == [("billing", "done"), ("refund", "done")]
    assert bank.paid(approval) == [5]


@pytest.mark.parametrize("workflow", ["by_name", "by_context"])
def test_a_workflows_call_waits_for_staff_and_is_in_the_session(
    workflow, bank, customer, staff, up
):
    seen = customer.turn("s", agent="bank", workflow=workflow, input="refund 49")
    assert (ending(seen), seen[-1]["usage"]["input"]) == (WAITS, 600)
    assert up.requests[0].json()["model"] == "teller"
    (approval,) = queue(staff, customer)
    assert bank.paid(approval) == []
    with bank.serve() as other, users(other.service) as user:
        assert decide(user(role="staff"), approval).json()["output"] == "Booked 49."
        session = settled(customer)
    assert (bank.paid(approval), len(up.requests)) == ([49], 2)
    assert session["notes"][-1]["event"]["output"]["result"] == "All done."
    assert [call["status"] for call in calls_in(session)] == ["done", "done"]


def test_a_step_that_goes_on_makes_none_of_its_calls_twice(bank, customer, up):
    given = ["credit 1", "pay 2"]
    seen = customer.turn("s", agent="bank", workflow="twice_in_a_thread", input=given)
    (id,) = of(seen, "approval_request", "id")
    seen = customer.turn("s", approval={"id": id, "approved": True})
    assert seen[-1]["output"]["result"] == ["All done."] * 2
    paid = [bank.paid(call) for call in calls_in(settled(customer))[1:]]
    assert (paid, len(up.requests)) == ([[1], [2]], 4)


def test_the_object_itself_holds_its_approvals_in_a_thread_of_a_steps_own(bank, customer):
    before = bank.ledger()
    seen = customer.turn("s", agent="bank", workflow="behind_its_back", input="refund 5")
    assert (seen[-1]["output"]["result"], bank.ledger()) == ("approval_required", before)


def test_a_workflow_takes_no_half_answer(customer, up):
    up.script(Reply([chunk("Take two tablets, but never"), chunk(finish="length"), DONE]))
    seen = customer.turn("s", agent="bank", workflow="by_context", input="How many?")
    assert ending(seen) == ("error", "incomplete")
    assert "tablets" not in json.dumps(seen)


def test_a_tool_that_asks_the_agent_is_no_way_round(bank, customer):
    assert ending(tell(customer, "consult 5")) == COMPLETED
    assert statuses(customer) == [("consult", "done"), ("refund", "denied")]
    assert bank.paid(calls_in(settled(customer))[1]) == []


@pytest.mark.parametrize(
    ("workflow", "input"), [("to_treasury", "credit 1"), ("to_vault", "vault credit 1")]
)
def test_a_step_reaches_no_agent_that_needs_an_approval_or_claims(workflow, input, bank, customer):
    before = bank.ledger()
    customer.turn("s", agent="bank", workflow=workflow, input=input)
    assert (bank.ledger(), statuses(customer)[-1][1]) == (before, "failed")


def test_a_thread_that_outlives_its_stop_can_ask_nothing(bank, customer, up):
    count = len(bank.ledger())
    stream = customer.begin("s", agent="bank", message="linger 9").until("tool_use")
    eventually(lambda: bank.ledger()[count:])
    customer.stop("s")
    stream.rest()
    eventually(lambda: bank.ledger()[count + 1 :])
    assert ([cents for _, cents in bank.ledger()[count:]], len(up.requests)) == ([0, 0], 1)


def test_an_agent_that_only_a_tool_knows_is_that_tools_own_affair(bank, customer):
    assert "Booked" not in json.dumps(tell(customer, "screen 731"))
    assert (statuses(customer), bank.ledger()[-1][1]) == ([("screen", "done")], 731)


def test_such_an_agent_still_needs_the_approvals_of_that_tools_agent(bank, customer):
    before, seen = bank.ledger(), tell(customer, "copy 5")
    assert (of(seen, "tool_result", "output"), bank.ledger()) == (["approval_required"], before)


def test_a_helpers_tool_can_ask_the_steps_agent_though_its_delegates_form_a_cycle(customer):
    customer.turn("s", agent="bank", workflow="through_a_helper", input="consult 1")
    assert [status for _, status in statuses(customer)] == ["done"] * 3


@pytest.mark.parametrize("message", ["refund 4900", "billing refund 4900"])
def test_a_corrected_input_is_checked_run_and_recorded(message, bank, customer, staff, up):
    tell(customer, message)
    (approval,) = queue(staff, customer)
    given = approval["input"]
    for wrong in ({"input": given | {"cents": "ten"}}, {"input": {}}, {"cents": 1000}):
        assert refusal(decide(staff, approval, **wrong)) == (400, "invalid_request")
    assert decide(staff, approval, input=given | {"cents": 1000}).status_code == 200
    call = calls_in(settled(customer))[-1]
    assert (bank.paid(approval), call["input"]["cents"], call["proposed"]) == ([1000], 1000, given)
    assert "corrected the input" in json.dumps(up.requests[-1 - ("billing" in message)].json())


def test_a_customer_can_correct_nothing_and_say_nothing_in_vain(bank, customer):
    (asked,) = [event for event in tell(customer, "pay 5") if event["type"] == "approval_request"]
    approval = {"id": asked["id"], "approved": True}
    assert customer.ask("s", approval=approval | {"input": asked["input"]}).status_code == 403
    assert customer.ask("s", approval=approval | {"upTo": 3}).status_code == 400
    assert bank.paid(asked) == []


def test_someone_else_decides_and_only_staff_see_who(bank, user, staff, service):
    asker, customer = user(role="staff"), user()
    (id,) = of(tell(asker, "refund 5"), "approval_request", "id")
    assert refusal(asker.ask("s", approval={"id": id, "approved": True}))[0] == 403
    (approval,) = queue(staff, asker)
    assert (queue(asker, asker), decide(asker, approval).status_code) == ([], 404)
    decide(staff, approval)
    assert calls_in(settled(asker))[0]["decidedBy"] == staff.sub

    last = tell(customer, "refund 6; refund 7")[-1]["#"]
    for approval in queue(staff, customer):
        decide(staff, approval)
        forms = (customer.get(f"/api/sessions/s?format={f}").text for f in ("events", "ai-sdk"))
        assert staff.sub not in str([settled(customer), *forms, customer.resume("s", last).rest()])
    assert staff.sub not in json.dumps(customer.turn("s", regenerate=True))


def test_a_backend_with_an_access_token_cannot_pass_on_its_customers_approval(bank, service, up):
    up.script(teller)
    with Client(service, headers={"x-lastword-token": TOKEN}) as backend:
        seen = backend.turn(id := unique(), agent="bank", message="refund 5")
        approval = {"id": of(seen, "approval_request", "id")[0], "approved": True}
        assert refusal(backend.ask(id, approval=approval)) == (403, "approval_reserved")


@pytest.mark.parametrize("message", ["refund 5", "billing refund 5"])
def test_a_call_waits_for_staff_while_the_chat_goes_on(message, bank, customer, staff, up):
    tell(customer, message)
    (approval,) = queue(staff, customer)
    assert ending(tell(customer, "Thanks, I'll wait")) == COMPLETED
    assert "still waits for an approver" in heard(up)
    press = {"kind": "surfaceAction", "surfaceId": "form", "action": "ok"}
    assert ending(customer.turn("s", clientMessage=press)) == COMPLETED
    assert queue(staff, customer) == [approval]
    assert {status for _, status in statuses(customer)} == {"waiting"}
    assert customer.get("/api/sessions").json()["sessions"][0]["waiting"]

    assert decide(staff, approval).json()["output"] == "Booked 5."
    assert {status for _, status in statuses(customer)} == {"done"}
    assert ("have now ended" in heard(up), "still waits" in heard(up)) == (True, False)
    assert (bank.paid(approval), queue(staff, customer)) == ([5], [])
    assert "deferred" not in customer.session("s")


def test_it_stays_in_the_queue_while_a_later_turn_runs_or_dies(bank, customer, staff, up):
    tell(customer, "refund 5")
    with bank.serve() as doomed, users(doomed.service) as user:
        stream = user(customer.sub).begin("s", message="hang 1").until("tool_use")
        assert len(queue(staff, customer)) == 1
        doomed.service.process.kill()
        stream.drop()
    settled(customer)
    (approval,) = queue(staff, customer)
    assert (decide(staff, approval).status_code, bank.paid(approval)) == (200, [5])


@pytest.mark.parametrize("later", [False, True])
def test_the_customer_can_withdraw_it(later, bank, customer, staff, up):
    (id,) = of(tell(customer, "refund 5"), "approval_request", "id")
    (approval,) = queue(staff, customer)
    if later:
        tell(customer, "Hello?")
    assert ending(customer.turn("s", approval={"id": id, "approved": False})) == COMPLETED
    assert (statuses(customer), "withdrew" in heard(up)) == ([("refund", "not_run")], True)
    assert (decide(staff, approval).status_code, bank.paid(approval)) == (404, [])


def test_a_stale_tabs_message_leaves_it_waiting(customer, staff):
    def write(id, text, shown=()):
        said = {"id": id, "role": "user", "parts": [{"type": "text", "text": text}]}
        body = {"id": "s", "messages": [*shown, said]}
        customer.post("/api/chat?agent=bank", json=body).raise_for_status()

    write("a", "Hello")
    shown = customer.get("/api/sessions/s?format=ai-sdk").json()["messages"]
    write("b", "refund 5", shown)
    write("c", "Any news?", shown)
    assert len(queue(staff, customer)) == 1


def test_an_edit_takes_it_out_of_the_queue(customer, staff):
    tell(customer, "refund 5", messageId="m")
    tell(customer, "Hello?")
    tell(customer, "refund 6", replaces="m")
    assert [approval["input"]["cents"] for approval in queue(staff, customer)] == [6]


def test_the_token_cap_holds_across_approvals_and_denials(customer, up):
    up.script(lambda request: teller(Insistent()))
    reply = customer.post(AS_MODEL, json={"model": "capped", **asking("Pay.")}).json()
    assert (reply["choices"][0]["finish_reason"], len(up.requests)) == ("length", 2)
    seen = customer.turn("s", agent="capped", message="Pay.")
    for _ in range(2):
        (id,) = of(seen, "approval_request", "id")
        seen = customer.turn("s", approval={"id": id, "approved": True})
    assert (seen[-1]["stopReason"], len(up.requests)) == ("max_turn_tokens", 4)


class Insistent:
    def json(self):
        return asking("pay 1")


# What ran is stored


def test_a_tool_that_passes_its_timeout_may_have_run_and_can_learn_of_it(bank, customer, up):
    customer.turn("s", agent="hasty", message="dawdle 1")
    assert "may or may not have run" in heard(up)
    assert statuses(customer) == [("dawdle", "unknown")]
    eventually(lambda: bank.paid(calls_in(settled(customer))[0]) == [0])


def test_a_delegates_calls_are_stored_with_their_forms_and_files(customer):
    tell(customer, "billing chart 1; billing credit 2")
    session = settled(customer)
    theirs = {call["name"]: call for call in calls_in(session) if "via" in call}
    assert (theirs["credit"]["status"], theirs["chart"]["files"][0]["name"]) == (
        "done",
        "chart.csv",
    )
    assert [note["event"]["surfaceId"] for note in session["notes"]] == ["form"]


@pytest.mark.parametrize("quick", ["credit 2", "billing credit 2"])
def test_a_result_outlives_a_crash_that_a_slower_call_does_not(quick, bank, customer):
    with bank.serve() as doomed, users(doomed.service) as user:
        stream = user(customer.sub).begin("s", agent="bank", message=f"hang 1; {quick}")
        eventually(lambda: "Booked 2." in json.dumps(customer.session("s")), patience=10)
        doomed.service.process.kill()
        stream.reply.close()
    assert {("hang", "unknown"), ("credit", "done")} <= set(statuses(customer))


def test_a_regeneration_keeps_forms_and_files_and_lists_only_what_ran(customer, up):
    tell(customer, "chart 1; nothing 2")
    up.script(says("As above."))
    seen = customer.turn("s", regenerate=True)
    (earlier,) = [event for event in seen if event["type"] == "earlier_calls"]
    session = settled(customer)
    assert [call["name"] for call in earlier["calls"]] == ["chart"]
    assert earlier["results"][0]["files"] == calls_in(session)[0]["files"] != []
    assert earlier["surfaces"][0]["line"] == session["notes"][0]["event"]["line"]
    assert "nothing with" not in heard(up)


def test_edits_cost_in_proportion(bank, customer, up):
    sizes, before = [], len(bank.stored_bytes())
    for n in range(30):
        edit = {"replaces": f"m{n - 1}"} if n else {}
        seen = tell(customer, "credit 10000", messageId=f"m{n}", **edit)
        sizes.append(len(json.dumps(seen)))
    assert sizes[-1] < 70_000
    assert [len(call["content"]) > 10_000 for call in calls_in(settled(customer))] == [True] * 30
    customer.turn("other", agent="bank", message="Hello")
    customer.delete("/api/sessions/other")  # which empties the log
    assert len(bank.stored_bytes()) - before < 30 * 30_000


def test_the_model_is_told_of_a_stop(customer, up):
    up.script(Reply([chunk("I will "), threading.Event()]), teller)
    stream = customer.begin("s", agent="bank", message="Cancel my order").until("text")
    customer.stop("s")
    assert ending(stream.rest()) == CANCELLED
    tell(customer, "What are your hours?")
    order, _, hours = heard(up).partition("the user stopped the turn above")
    assert ("Cancel my order" in order, "your hours" in hours) == (True, True)


@pytest.mark.parametrize("tool", ["move", "relay"])
def test_a_new_message_lets_a_running_tool_finish(tool, bank, customer):
    count = len(bank.ledger())
    stream = customer.begin("s", agent="bank", message=f"{tool} 3").until("tool_use")
    eventually(lambda: bank.ledger()[count:])
    stream.drop()
    assert ending(tell(customer, "Hello?")) == COMPLETED
    assert statuses(customer)[0] == (tool, "done")


def test_the_customers_stop_lets_a_call_that_staff_approved_finish(bank, customer, staff):
    tell(customer, "transfer 3")
    (approval,) = queue(staff, customer)
    with ThreadPoolExecutor() as threads:
        decided = threads.submit(decide, staff, approval)
        eventually(lambda: bank.paid(approval))
        customer.stop("s")
    assert (decided.result().json()["status"], bank.paid(approval)) == ("done", [-3, 3])


# Secrets


def press(tool, pin):
    context = {"code": pin, "card": tool}
    return {"kind": "surfaceAction", "surfaceId": "form", "action": "go", "context": context}


def test_an_obscured_value_reaches_its_tool_and_nothing_else(bank, customer, staff, service, up):
    pin = unique()
    tell(customer, "chart 1")
    seen = customer.turn("s", clientMessage=press("check", pin))
    seen += customer.turn("s", clientMessage=press("unlock", pin))
    tell(customer, "Thanks")
    (approval,) = queue(staff, customer)
    shown = staff.get(f"/api/approvals/{approval['id']}").text
    assert pin.encode() not in bank.stored_bytes()
    with bank.serve() as other, users(other.service) as user:
        decided = decide(user(role="staff"), approval).text
        session = settled(customer)
    assert [bank.paid(call) for call in calls_in(session)[1:]] == [[pin], [pin]]
    sent = [request.json() for request in up.requests]
    assert "ValueError" in service.stderr
    assert pin not in str([seen, shown, decided, session, sent, service.stderr, service.stdout])
    assert pin.encode() not in bank.stored_bytes()


def test_each_waiting_call_runs_with_its_own_obscured_value(bank, customer, staff):
    tell(customer, "chart 1")
    for pin in ("one", "two"):
        customer.turn("s", clientMessage=press("unlock", pin))
    approvals = queue(staff, customer)
    for approval in approvals:
        decide(staff, approval)
        settled(customer)
    assert list(map(bank.paid, approvals)) == [["one"], ["two"]]


def test_a_form_hides_its_value_after_a_crash_and_is_refused_once_deleted(bank, customer):
    with bank.serve() as doomed, users(doomed.service) as user:
        stream = user(customer.sub).begin("s", agent="bank", message="form 1").until("surface")
        doomed.service.process.kill()
        stream.drop()
    settled(customer)
    pressed = press("unlock", pin := unique())
    assert pin not in json.dumps(customer.turn("s", clientMessage=pressed))
    customer.delete("/api/sessions/s")
    assert customer.ask("s", agent="bank", clientMessage=pressed).status_code == 409


@pytest.fixture
def own_bank(tmp_path, up):
    up.script(teller)
    return lambda settings="": Bank(tmp_path, up, settings)


def test_a_deleted_session_is_gone_from_the_files(own_bank):
    bank, text = own_bank(), unique()
    with bank.serve() as chat, users(chat.service) as user:
        tell(customer := user(), text)
        assert text.encode() in bank.stored_bytes()
        customer.delete("/api/sessions/s")
        eventually(lambda: text.encode() not in bank.stored_bytes(), patience=40)


def test_retention_spares_what_staff_have_yet_to_decide(own_bank):
    bank = own_bank("session_retention_days = 0.00001")
    with bank.serve() as chat, users(chat.service) as user:
        patient, absent, staff = user(), user(), user(role="staff")
        tell(patient, "refund 5")
        tell(absent, "pay 6")
        eventually(lambda: absent.get("/api/sessions/s").status_code == 404)
        assert [decide(staff, approval).status_code for approval in queue(staff, patient)] == [200]
        eventually(lambda: "deleted as they waited for their user" in chat.service.stderr)


# One user's turn costs nobody else theirs


def test_an_async_tool_that_blocks_stalls_neither_the_relay_nor_a_lease(bank, user, service, up):
    blocker, other, gate = user(), user(), threading.Event()
    up.script(Reply([chunk("One "), gate, *says("two.").chunks]), teller)
    waiting = other.begin("s", agent="bank", message="Hello").until("text")
    count = len(bank.ledger())
    with ThreadPoolExecutor() as threads:
        blocked = threads.submit(tell, blocker, "block 1")
        ref, _ = eventually(lambda: bank.ledger()[count:])[0]
        try:
            time.sleep(3)  # longer than a lease
            body, key = {"model": "m", "stream": True, **asking("Hi")}, {"x-lastword-token": TOKEN}
            url = f"{service.url}/local/v1/chat/completions"
            relayed = httpx.post(url, json=body, headers=key, timeout=10).status_code
            assert (relayed, ending(tell(user(), "credit 1"))) == (200, COMPLETED)
        finally:
            (bank.folder / ref).touch()
            gate.set()
    assert ending(waiting.rest()) == ending(blocked.result()) == COMPLETED
    assert "in tool block, has blocked" in service.stderr


def test_a_page_that_has_gone_starts_no_tool_until_it_is_back(bank, customer, up):
    gate = threading.Event()
    up.script(lambda request: Reply([chunk("I will "), gate, *teller(request).chunks]), teller)
    said = {"id": "m", "role": "user", "parts": [{"type": "text", "text": "credit 1"}]}
    with customer.stream("POST", "/api/chat?agent=bank", json={"id": "s", "message": said}) as page:
        next(line for line in page.iter_lines() if "I will" in line)
    customer.service.catch_up()
    gate.set()
    (call,) = eventually(lambda: calls_in(customer.session("s")))
    time.sleep(0.5)
    assert bank.paid(call) == []
    assert "Booked 1." in customer.get("/api/chat/s/stream").text
    assert bank.paid(call) == [1]
