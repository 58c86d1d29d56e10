"""All of a tool's code runs off the event loop, and its exceptions' words stay out of results."""

import asyncio
import sqlite3
import threading
import time
from typing import Annotated

import pydantic

from lastword_harness import Tool, events
from lastword_harness.support.hosting import HOSTING, Hosting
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


async def test_the_first_valid_result_stands_while_a_validator_is_slow():
    def positive(n):
        time.sleep(0.02)
        assert n > 0
        return n

    agent = scripted(Say(calls=[("final_result", {"value": n}) for n in (1, 2, -1)]))
    result = await agent.ask("Go", output=Annotated[int, pydantic.AfterValidator(positive)])
    assert (result.output, result.text) == (1, "1")


async def test_what_a_wrapped_async_function_gives_is_read_where_it_is_awaited():
    awaited_in, read_in = [], []

    def rows():
        read_in.append(asyncio.current_task())
        yield 1

    async def run():
        awaited_in.append(asyncio.current_task())
        return rows()

    HOSTING.set(Hosting(run_code=lambda name, begin: asyncio.ensure_future(begin())))
    assert await output_of(Tool("run", {}, lambda given, context: run())) == "[1]"
    assert read_in == awaited_in
