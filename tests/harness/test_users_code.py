"""All of a tool's code runs off the event loop, and its exceptions' words stay out of results."""

import asyncio
import sqlite3
import threading
from typing import Annotated

import pydantic

from lastword_harness import Tool, events
from lastword_harness.testing import Say
from tests.harness.turns import of, play, scripted


async def output_of(tool, **given):
    seen, _ = await play(scripted(Say(calls=[("run", given)]), "Done.", tools=[tool]))
    return of(seen, events.ToolResult)[0].output


async def test_validators_of_an_input_and_of_a_typed_result():
    threads = []
    noted = pydantic.AfterValidator(lambda n: threads.append(threading.current_thread()) or n)

    def run(n: Annotated[int, noted]):
        return n

    await output_of(run, n=1)
    await scripted(Say(calls=[("final_result", {"value": 1})]), "2").ask(
        "Go", output=Annotated[int, noted]
    )
    assert [thread is threading.current_thread() for thread in threads] == [False, False]


async def test_a_plain_tools_cursor_is_read_in_its_thread():
    def run(given, context):
        return sqlite3.connect(":memory:").execute("select 1 as n")

    assert await output_of(Tool("run", {}, run)) == '[{"n":1}]'


async def test_an_exception_that_is_returned_gives_only_its_type():
    async def connect():
        raise OSError("postgres://u:hunter2@db")

    async def run():
        return await asyncio.gather(connect(), return_exceptions=True)

    assert await output_of(run) == '["[OSError was raised.]"]'
