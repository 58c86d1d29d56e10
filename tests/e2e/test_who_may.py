"""Agents that are limited to some users, and approvals that are reserved for others."""

import json
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import httpx
import jwt
import pytest
import sqlalchemy as sql

from tests.e2e.conftest import unique
from tests.e2e.hosted import (
    APPROVE,
    COMPLETED,
    Client,
    Site,
    calls,
    calls_with,
    ending,
    of,
    refusal,
    says,
)
from tests.support.postgres import DATABASES
from tests.support.service import eventually

SECRET, TOKEN = "s" * 32, "t" * 32
SETTINGS = f'jwt_secret = "{SECRET}"\naccess_tokens = ["{TOKEN}"]\nlog_level = "info"'
PDF = "data:application/pdf;base64,JVBERi0xLjQK"
AGENTS = """
[agents.shop]
public = true
model = "local/m"
tools = ["tools.py:tools"]
approvers.whoami = { role = "staff" }
approvers.refund = { role = "staff" }
approvers.hang = { role = "staff" }
approvers.lookup = { role = "manager" }

[agents.ledger]
public = true
object = "back.py:ledger"
require_claims = { role = "staff" }

[agents.front]
object = "back.py:front"
delegates = ["ledger", "shop"]
"""
BACK = """
from lastword_harness import Agent

ledger = Agent("local/m")
front = Agent("local/m", tools=[ledger.as_tool("books", "The same, from Python.")])
"""


@pytest.fixture(scope="module", params=DATABASES)
def site(request, tmp_path_factory, provider):
    url = request.param == "postgresql" and request.getfixturevalue("postgres").new_database()
    site = Site(tmp_path_factory.mktemp("site"), provider, SETTINGS, url)
    (site.folder / "back.py").write_text(BACK)
    settings = site.folder / "site.toml"
    open_tools = 'tools = ["tools.py:tools"]\nneeds_approval = ["refund"]\n'
    settings.write_text(settings.read_text().replace(open_tools, "") + AGENTS)
    return site


@pytest.fixture(scope="module")
def service(site):
    with site.serve() as chat:
        yield chat.service


@pytest.fixture
def user(service):
    with ExitStack() as clients:

        def user(sub=None, **claims):
            claims |= {"sub": sub or unique(), "exp": time.time() + 600}
            headers = {"authorization": f"Bearer {jwt.encode(claims, SECRET)}"}
            client = clients.enter_context(Client(service, headers=headers))
            client.sub = claims["sub"]
            return client

        yield user


def waiting_for(staff, customer):
    listed = staff.get("/api/approvals").raise_for_status().json()["approvals"]
    return [approval for approval in listed if approval["user"] == customer.sub]


def offered(up):
    return {tool["function"]["name"] for tool in up.requests[-1].json().get("tools", ())}


def test_a_limited_agent_does_not_exist_for_others(user, up):
    up.script(says("Hi."))
    customer, staff = user(role="buyer"), user(role=["staff"])
    assert "ledger" not in customer.get("/api/sessions").json()["agents"]
    assert "ledger" in staff.get("/api/sessions").json()["agents"]
    said = {"id": "m", "role": "user", "content": "x", "parts": [{"type": "text", "text": "x"}]}
    for body in (
        {"message": "x"},
        {"workflow": "w"},
        {"id": "s", "messages": [said]},
        {"threadId": "s", "runId": "r", "messages": [said]},
    ):
        assert refusal(customer.post("/api/chat?agent=ledger", json=body)) == (404, "unknown_agent")
    assert "ledger" not in customer.ask("s", agent="nobody", message="x").text
    assert ending(staff.turn("s", agent="ledger", message="x")) == COMPLETED
    demoted = user(staff.sub)
    assert refusal(demoted.ask("s", message="y")) == (404, "unknown_agent")


def test_nor_can_they_delegate_to_it(user, up):
    up.script(calls_with("books", task="Tell all."), says("No."), says("Hi."))
    seen = user().turn("s", agent="front", message="x")
    assert (offered(up), len(up.requests)) == ({"shop"}, 2)
    assert "no tool called books" in of(seen, "tool_result", "output")[0]
    user(role="staff").turn("s", agent="front", message="x")
    assert offered(up) == {"books", "ledger", "shop"}


def test_staff_see_and_approve_a_call_which_runs_as_the_customer(user, service, up):
    up.script(calls("whoami", "7"), says("Done."))
    customer, other, staff = user(), user(), user(role="staff")
    seen = customer.turn("s", agent="shop", message="Refund", files=[PDF])
    assert of(seen, "approval_request", "reserved") == [True]
    assert customer.session("s")["pending"]["reserved"] == ["c1"]
    assert "staff" not in json.dumps([seen, customer.session("s")])

    (approval,) = waiting_for(staff, customer)
    path = f"/api/approvals/{approval['id']}"
    assert refusal(customer.ask("s", approval=APPROVE)) == (403, "approval_reserved")
    for stranger in (customer, other):
        assert waiting_for(stranger, customer) == []
        assert stranger.get(path).status_code == 404
        assert stranger.post(path, json={"approved": True}).status_code == 404

    shown = staff.get(path).json()
    assert (shown["name"], shown["input"], shown["agent"]) == ("whoami", {"label": "7"}, "shop")
    assert shown["messages"][0]["content"][1]["url"] == PDF
    decided = staff.post(path, json={"approved": True}).json()
    result = {"output": customer.sub, "isError": False, "status": "done"}
    assert decided == {"approved": True, "by": staff.sub, **result}

    eventually(lambda: customer.said("s")[-1] == "Done.")
    assert staff.get(path).status_code == 404
    assert staff.post(path, json={"approved": True}).status_code == 404
    assert staff.get("/api/sessions").json()["sessions"] == []
    eventually(
        lambda: f"'{staff.sub}' approved the call 'c1' of '{customer.sub}'" in service.stderr
    )


def test_no_route_leads_to_the_file_of_a_waiting_customer(user, up):
    up.script(calls("refund"), says("Nothing."))
    customer, staff = user(), user(role="staff")
    customer.turn("s", agent="shop", message="Refund", files=[PDF])
    link = customer.get("/api/sessions/s?files=links").json()["messages"][0]["content"][1]["url"]
    reference = f"lastword-file:{httpx.URL(link).path.rpartition('/')[2]}"
    assert customer.get(link).status_code == 200
    for stranger in (user(), staff):
        stranger.turn("s", message="A session with the same id")
        assert stranger.get(link).status_code == 404
        for url in (link, reference):
            said = {"role": "user", "content": [{"type": "image_url", "image_url": {"url": url}}]}
            body = {"model": "default", "messages": [said]}
            assert stranger.post("/api/openai/v1/chat/completions", json=body).status_code == 400
            assert stranger.ask("s", message="Read it", files=[url]).status_code == 400


def test_a_delegates_reserved_call_is_denied_with_a_reason(user, site, up):
    label = unique()
    up.script(
        calls_with("shop", task="Refund"), calls("refund", label), says("No."), says("Sorry.")
    )
    customer, staff = user(), user(role="staff")
    (id,) = of(customer.turn("s", agent="front", message="x"), "approval_request", "id")
    assert customer.ask("s", approval={"id": id, "approved": True}).status_code == 403
    (approval,) = waiting_for(staff, customer)
    denial = {"approved": False, "reason": "Too late."}
    decided = staff.post(f"/api/approvals/{approval['id']}", json=denial).json()
    assert (decided["output"], site.runs(label)) == ("An approver denied this call. Too late.", 0)
    eventually(lambda: customer.said("s")[-1] == "Sorry.")


def test_a_stock_page_is_shown_no_buttons_and_can_forge_no_decision(user, site, up):
    label = unique()
    up.script(calls("refund", label))
    customer = user()
    asked = {"id": "m", "role": "user", "content": "x", "parts": [{"type": "text", "text": "x"}]}
    stream = customer.post("/api/chat?agent=shop", json={"id": "a", "messages": [asked]}).text
    assert ("approval-request" in stream, "Waiting for an approval." in stream) == (False, True)
    part = {"type": "tool-refund", "toolCallId": "c1", "state": "approval-responded"}
    forged = {"id": "m:reply", "role": "assistant", "parts": [part | {"approval": APPROVE}]}
    assert customer.post("/api/chat", json={"id": "a", "messages": [forged]}).status_code == 403

    run = {"threadId": "b", "runId": "r", "messages": [asked]}
    assert "interrupt" not in customer.post("/api/chat?agent=shop", json=run).text
    resume = [{"interruptId": "c1", "status": "resolved", "payload": True}]
    assert customer.post("/api/chat", json=run | {"resume": resume}).status_code == 403
    assert site.runs(label) == 0


def test_the_list_has_pages_and_loses_what_no_longer_waits(user, up):
    up.script(calls("refund"), calls("refund"), says("Fine."))
    first, second, staff = user(), user(), user(role="staff")
    first.turn("s", agent="shop", message="x")
    second.turn("s", agent="shop", message="x")
    since = waiting_for(staff, first)[0]["since"]
    page = staff.get("/api/approvals", params={"limit": 1, "after": since - 1e-4}).json()
    rest = staff.get("/api/approvals", params={"after": page["next"]}).json()
    assert [[a["user"] for a in p["approvals"]] for p in (page, rest)] == [
        [first.sub],
        [second.sub],
    ]
    assert rest["next"] is None
    first.turn("s", approval=APPROVE | {"approved": False})
    second.delete("/api/sessions/s")
    assert waiting_for(staff, first) == waiting_for(staff, second) == []


def test_a_page_of_the_list_ends_at_a_megabyte_and_has_only_your_calls(user, up):
    up.script(calls_with("lookup", label="x"), *[calls("refund", "x" * 600_000)] * 3)
    customers, staff = [user() for _ in range(4)], user(role="staff")
    for customer in customers:
        customer.turn("s", agent="shop", message="x")
    (managers,) = waiting_for(user(role="manager"), customers[0])
    page = staff.get("/api/approvals", params={"after": managers["since"] - 1e-4}).json()
    rest = staff.get("/api/approvals", params={"after": page["next"]}).json()
    subs = [customer.sub for customer in customers]
    assert [[a["user"] for a in p["approvals"]] for p in (page, rest)] == [subs[1:3], subs[3:]]
    assert staff.get(f"/api/approvals/{managers['id']}").status_code == 404
    said = [each.get("/api/sessions").json()["isApprover"] for each in (staff, customers[0])]
    assert said == [True, False]
    for customer in customers:
        customer.delete("/api/sessions/s")


def test_a_decision_that_was_stored_is_reported_though_its_turn_breaks(user, site, up):
    label = unique()
    up.script(calls("hang", label))
    customer, staff = user(), user(role="staff")
    customer.turn("s", agent="shop", message="x")
    (approval,) = waiting_for(staff, customer)
    with ThreadPoolExecutor() as threads:
        path = f"/api/approvals/{approval['id']}"
        deciding = threads.submit(staff.post, path, json={"approved": True})
        eventually(lambda: site.runs(label))
        engine = sql.create_engine(site.database.replace("postgresql:", "postgresql+psycopg:"))
        with engine.begin() as connection:  # as if the process had stalled
            connection.exec_driver_sql("UPDATE lastword_sessions SET lease_until = lease_until * 0")
        engine.dispose()
        decided = deciding.result().raise_for_status().json()
    assert (decided["approved"], decided["isError"]) == (True, True)
    assert "may or may not have run" in decided["output"]
    assert decided["status"] == customer.said("s")[2][0]["status"] == "unknown"


def test_an_agent_that_is_not_the_sessions_is_named_as_ignored(user, service, up):
    up.script(says("Hi."))
    ann = user()
    assert "x-lastword-warning" not in ann.ask("s", agent="shop", message="x").headers
    assert "x-lastword-warning" not in ann.ask("s", agent="shop", message="x").headers
    reply = ann.ask("s", agent="front", regenerate=True)
    warning = reply.headers["x-lastword-warning"]
    assert warning.endswith("'?agent=front'")
    assert (reply.status_code, ann.session("s")["agent"]) == (200, "shop")
    eventually(lambda: warning in service.stderr)


@pytest.mark.parametrize(
    ("query", "body", "words"),
    [
        ("", {"message": "x", "session_id": "s"}, "session_id: there is no such field"),
        ("", {"message": "x", "é\r\n": 1}, "é\r\n: there is no such field"),
        ("", {"message": "x", "files": [{"url": PDF, "nam": ""}]}, "nam: there is no such field"),
        ("", {"toolResult": {"id": "c", "output": "", "error": 1}}, "error: there is no such"),
        ("", {"toolResult": [{"id": "c", "output": "", "error": 1}]}, "error: there is no such"),
        ("", {"approval": [{"id": "c", "approved": True, "if": 1}]}, "if: there is no such field"),
        ("", {"regenerate": True, "images": ["http://a"]}, "images need a message"),
        ("", {"regenerate": True, "messageId": "m"}, "messageId needs a message"),
        ("", {"workflow": "w", "replaces": "m"}, "replaces needs a message"),
        ("", {"message": "x", "input": 1}, "input needs a workflow"),
        ("?agnet=shop", {"message": "x"}, "?agnet: the query takes only agent and files"),
    ],
)
@pytest.mark.parametrize("path", ["/api/chat", "/api/chat/events"])
def test_what_a_native_request_would_say_in_vain_is_refused(user, up, path, query, body, words):
    ann = user()
    reply = ann.post(path + query, json=body)
    assert (reply.status_code, up.requests) == (400, [])
    assert words in reply.json()["error"]["message"]
    assert ann.get("/api/sessions").json()["sessions"] == []
