"""What a function takes and gives, as the model sees it."""

import itertools
import json
import sqlite3
from collections import namedtuple
from contextlib import closing
from dataclasses import dataclass
from datetime import date

import pytest
import sqlalchemy as sql

from lastword_harness import ToolContext, TurnContext, events, tool
from lastword_harness.errors import NotRunError
from tests.harness.tool_turns import agent_calling, events_of, only, result_of

SELECT, ROW = "select 7 as id, 'sent' as status", {"id": 7, "status": "sent"}
Order = namedtuple("Order", "id status")


class Plain:
    def __init__(self, **values):
        vars(self).update(values)


class Slotted:
    __slots__ = ("id", "status")

    def __init__(self):
        self.id, self.status = ROW.values()


@dataclass
class Page:
    rows: list


@pytest.fixture
def databases():
    """They are opened in the tool's own thread, which alone may use them."""

    def plain(statement, rows=sqlite3.Row):
        connection = sqlite3.connect(":memory:")
        connection.execute("create table t as select 1 as n")
        connection.row_factory = rows
        return connection.execute(statement)

    def alchemy(statement):
        return connection.execute(sql.text(statement))

    engine = sql.create_engine("sqlite://", connect_args={"check_same_thread": False})
    with engine.connect() as connection:
        yield Plain(plain=plain, alchemy=alchemy)
    engine.dispose()


@pytest.mark.parametrize(
    ("give", "data"),
    [
        (lambda db: db.plain(SELECT).fetchall(), [ROW]),
        (lambda db: db.plain(SELECT), [ROW]),
        (lambda db: db.plain(SELECT, rows=None), [ROW]),
        (lambda db: db.plain("select 1 as id, 2 as id").fetchone(), [["id", 1], ["id", 2]]),
        (lambda db: db.plain("update t set n = 2"), {"rowcount": 1}),
        (lambda db: Page(db.plain(SELECT).fetchall()), {"rows": [ROW]}),
        (lambda db: db.alchemy(SELECT).all(), [ROW]),
        (lambda db: db.alchemy(SELECT), [ROW]),
        (lambda db: db.alchemy(SELECT).mappings(), [ROW]),
        (lambda db: {"found": (Order(7, "sent") for _ in "1")}, {"found": [ROW]}),
        (lambda db: Plain(on=date(2027, 1, 2), _own=1), {"on": "2027-01-02"}),
        (lambda db: [Slotted()], [ROW]),
        (lambda db: ROW.keys(), ["id", "status"]),
    ],
)
async def test_rows_cursors_and_objects_come_as_data(databases, give, data):
    output, is_error = await result_of(tool(lambda: give(databases), name="find"))
    assert (json.loads(output), is_error) == (data, False)


def closed_cursor():
    with closing(sqlite3.connect(":memory:")) as connection:
        return connection.execute(SELECT)


@pytest.mark.parametrize(
    "give", [object, closed_cursor, lambda: lambda: 1, lambda: Plain(client=Plain(key="hunter2"))]
)
async def test_what_is_no_data_is_named_and_is_no_failure(give):
    output, is_error = await result_of(tool(lambda: give(), name="find"))
    assert ("The tool ran, but" in output, is_error) == (True, False)
    assert "0x" not in output and "hunter2" not in output


@pytest.mark.timeout(20)
async def test_a_generator_with_no_end_is_cut():
    output, is_error = await result_of(tool(lambda: itertools.count(), name="count"))
    assert (output[:7], "[Cut:" in output, is_error) == ("[0,1,2,", True, False)


async def test_a_turn_context_is_filled_in_and_hidden():
    def whoami(turn: TurnContext) -> str:
        return f"{type(turn).__name__} of {turn.data}"

    agent = agent_calling([whoami], ("whoami", {}))
    [result] = only(events.ToolResult, await events_of(agent, context="ada"))
    assert result.output == "TurnContext of ada"
    assert agent.model.calls[0].tools[0].input_schema["properties"] == {}


async def test_an_exception_shows_only_its_type():
    def find():
        raise OSError("postgresql://shop:hunter2@db")

    assert await result_of(tool(find)) == ("find failed: OSError", True)


async def test_input_that_does_not_convert_was_not_run():
    def book(on: date): ...

    with pytest.raises(NotRunError, match="Invalid input"):
        await tool(book).execute({"on": "soon"}, ToolContext(session_id="s", call_id="c"))
