"""Sessions of format 0005, with branches, files, forms and calls that wait."""

import base64
import json
from pathlib import Path

import pytest
import sqlalchemy as sql
from alembic import command
from alembic.config import Config

from lastword.database.migrate import FOLDER
from lastword_harness import Agent, load_session, tool
from lastword_harness.testing import ScriptedModel
from tests.e2e.bank import Bank, calls_in, decide, queue, teller, users
from tests.e2e.hosted import COMPLETED, ending
from tests.support.postgres import DATABASES
from tests.support.service import eventually

RELEASED = json.loads((Path(__file__).parents[1] / "app" / "sessions_format_0005.json").read_text())


def restore(connection):
    table = "lastword_sessions_version"
    config = Config(attributes={"connection": connection, "version_table": table})
    config.set_main_option("script_location", str(FOLDER))
    config.set_main_option("path_separator", "newline")
    config.set_main_option("version_locations", str(FOLDER / "sessions"))
    command.upgrade(config, "0005")
    for name, rows in RELEASED["rows"].items():
        if name == "lastword_files":
            rows = [row | {"data": base64.b64decode(row["data"])} for row in rows]
        connection.execute(sql.Table(name, sql.MetaData(), autoload_with=connection).insert(), rows)


@pytest.fixture(scope="module", params=DATABASES)
def bank(request, tmp_path_factory, provider):
    url = request.param == "postgresql" and request.getfixturevalue("postgres").new_database()
    bank = Bank(tmp_path_factory.mktemp("bank"), provider, database=url)
    engine = sql.create_engine(bank.database.replace("postgresql:", "postgresql+psycopg:"))
    with engine.begin() as connection:
        restore(connection)
    engine.dispose()
    with bank.serve() as chat, users(chat.service) as user:
        bank.customer, bank.staff = user("customer"), user(role="staff")
        bank.opened = {id: bank.customer.session(id) for id in RELEASED["shown"]}
        yield bank


def is_within(old, new):
    if isinstance(old, dict):
        return all(key in new and is_within(value, new[key]) for key, value in old.items())
    if isinstance(old, list):
        return len(old) == len(new) and all(map(is_within, old, new))
    return old == new


def settled(bank, id):
    return eventually(lambda: not (session := bank.customer.session(id))["running"] and session)


@pytest.mark.parametrize("id", ["reserved", "delegated", "own"])
def test_each_shows_all_that_it_did(bank, id):
    assert is_within(RELEASED["shown"][id], bank.opened[id])


def test_its_branches_calls_are_shown_once_and_now_with_their_files_and_forms(bank, up):
    opened = bank.opened["branched"]
    assert is_within(RELEASED["shown"]["branched"]["messages"], opened["messages"])
    assert calls_in(opened)[0]["files"][0]["url"] == "data:text/csv;base64,YSxi"
    assert [(note["position"], note["event"]["type"]) for note in opened["notes"]] == [
        (1, "surface")
    ]

    up.script(teller)
    assert ending(bank.customer.turn("branched", message="credit 4", replaces="m3")) == COMPLETED
    assert json.dumps(up.requests[0].json()).count(" with {") == 3
    assert [call["input"]["cents"] for call in calls_in(settled(bank, "branched"))] == [1, 2, 3, 4]


def test_its_results_have_a_status_and_its_own_approval_is_given(bank, up):
    denied, withdrawn, waiting = calls_in(bank.opened["own"])
    assert (denied["status"], denied["reason"]) == ("denied", "Too much.")
    assert withdrawn["status"] == "not_run"
    up.script(teller)
    bank.customer.turn("own", approval={"id": waiting["id"], "approved": True})
    assert bank.paid(waiting) == [10]


@pytest.mark.parametrize(("id", "cents"), [("reserved", 5), ("delegated", 7)])
def test_staff_can_still_approve_after_a_further_message(bank, up, id, cents):
    up.script(teller)
    bank.customer.turn(id, message="Any news?")
    (approval,) = [a for a in queue(bank.staff, bank.customer) if a["input"]["cents"] == cents]
    assert decide(bank.staff, approval).json()["status"] == "done"
    session = settled(bank, id)
    assert ({call["status"] for call in calls_in(session)}, bank.paid(approval)) == (
        {"done"},
        [cents],
    )
    assert is_within(RELEASED["shown"][id]["notes"], session["notes"])


async def test_the_librarys_session_goes_on():
    @tool(needs_approval=True)
    def refund(cents: int):
        return f"Refunded {cents}."

    billing = Agent(ScriptedModel("It is refunded."), tools=[refund])
    agent = Agent(ScriptedModel("Done."), tools=[billing.as_tool("billing", "Pays.")])
    session = load_session(json.dumps(RELEASED["library"]))
    (id,) = session["pending"]["approvals"]
    result = await agent.resume(session, {id: True}).result()
    assert (result.text, result.session["branches"]) == ("Done.", session["branches"])
    assert "Refunded 2." in str(billing.model.calls[0].messages)
    assert str(agent.model.calls[0].messages).count("- credit with") == 1
