import asyncio
import datetime
import enum
import functools
import threading
from dataclasses import dataclass
from typing import Annotated, Literal

import pytest
from pydantic import BaseModel, ConfigDict, Field

from lastword_harness import HarnessError, Limits, Tool, ToolContext, ToolError, events, tool
from lastword_harness.run import toolbox
from tests.harness.tool_turns import agent_calling, events_of, only, result_of, results_of


class Size(enum.Enum):
    SMALL = "s"


class Address(BaseModel):
    model_config = ConfigDict(strict=True)
    since: datetime.date


@dataclass
class Point:
    x: int


def add(a: int, b: int = 2):
    return a + b


@pytest.mark.parametrize(
    "section",
    [
        "Args:\n    city: Where to look.",
        "Parameters\n----------\ncity : str\n    Where to look.",
        ":param city: Where to look.",
    ],
)
def test_the_schema_comes_from_signature_and_docstring(section):
    def weather(
        city: str,
        context: ToolContext,
        days: Annotated[int, Field(ge=1, description="How many.")] = 3,
        unit: Literal["c", "f"] = "c",
    ): ...

    weather.__doc__ = f"Get a forecast.\n\nIt is a guess.\n\n{section}"
    made = tool(weather)
    assert (made.name, made.description) == ("weather", "Get a forecast.\n\nIt is a guess.")
    assert made.input_schema == {
        "type": "object",
        "additionalProperties": False,
        "required": ["city"],
        "properties": {
            "city": {"type": "string", "description": "Where to look."},
            "days": {"type": "integer", "minimum": 1, "default": 3, "description": "How many."},
            "unit": {"type": "string", "enum": ["c", "f"], "default": "c"},
        },
    }


async def test_arguments_arrive_as_their_annotated_types():
    got, unset = [], object()

    @tool
    def ship(
        size: Size,
        /,
        to: "Address",
        route: list["Point"],
        schema: tuple[int, str],
        _id: str,
        *,
        context: "ToolContext | None" = None,
        note=unset,
        count: int = Field(default=4, gt=0),
    ) -> "OnlyForTypeCheckers":  # noqa: F821
        got.extend([size, to, route, schema, _id, note, count, context.call_id, context.data])

    given = {"size": "s", "to": {"since": "2020-01-02"}, "route": [{"x": 1}], "schema": [1, "a"]}
    await events_of(agent_calling([ship], ("ship", given | {"_id": "i"})), context="mine")
    address = Address(since=datetime.date(2020, 1, 2))
    assert got == [Size.SMALL, address, [Point(1)], (1, "a"), "i", unset, 4, "call_1_1", "mine"]


async def test_unusual_defaults_work_and_leave_the_schema_valid_json():
    @tool
    def search(count: Annotated[int, Field(default=3)], below: float = float("inf")):
        return f"{count} {below}"

    assert search.input_schema["properties"]["below"] == {"type": "number"}
    assert await result_of(search) == ("3 inf", False)


async def test_methods_partials_wrappers_and_callable_objects():
    class Shop:
        async def price(self, size: "Size"):
            return size.name

        async def __call__(self, n: int):
            return -n

    @functools.wraps(add)
    def doubled(*args, **kwargs):
        return 2 * add(*args, **kwargs)

    tools = [
        Shop().price,
        tool(Shop(), name="negate"),
        functools.partial(add, b=10),
        tool(functools.partial(add, 100), name="hundred"),
        tool(name="doubled")(doubled),
    ]
    calls = [("price", {"size": "s"}), ("negate", {"n": 1}), ("add", {"a": 1}), ("hundred", {})]
    results = await results_of(tools, *calls, ("doubled", {"a": 1}))
    assert results == [(text, False) for text in ("SMALL", "-1", "11", "102", "6")]


async def test_the_model_cannot_see_or_set_what_a_partial_settled():
    made = tool(functools.partial(add, b=10))
    assert list(made.input_schema["properties"]) == ["a"]
    output, is_error = await result_of(made, {"a": 1, "b": 0})
    assert is_error
    assert "'b' was unexpected" in output


def spread(*names: str): ...
def opaque(lock: threading.Event): ...
def callback(then: type[int] | functools.partial): ...
def undefined(thing: "Missing"): ...  # noqa: F821
def streams():
    yield 1


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: tool(lambda: 1), "name="),
        (lambda: tool("add"), "not from str"),
        (lambda: tool(Point), "the class Point"),
        (lambda: tool(spread), r"spread can't be a tool: \*names"),
        (lambda: tool(opaque), "opaque can't be a tool.*Event"),
        (lambda: tool(callback), "callback can't be a tool"),
        (lambda: tool(undefined), "Missing"),
        (lambda: tool(streams), "yields"),
        (lambda: tool(add, name="a b"), "a tool's name"),
        (lambda: tool(add, timeout=0), "timeout"),
        (lambda: Tool("t", {"type": "array"}, None), "an object"),
        (lambda: Tool("t", {"required": "a"}, None), "input_schema.required"),
        (lambda: Tool("t", {}, "run"), "execute"),
    ],
)
def test_what_cannot_be_a_tool_is_refused(make, words):
    with pytest.raises(HarnessError, match=words):
        make()


async def test_an_unknown_tool_is_an_error_result():
    assert await results_of([add], ("sub", {})) == [
        ("There is no tool called sub. Tools: add.", True)
    ]


async def test_bad_input_never_reaches_the_tool():
    ran = []
    schema = {"properties": {"tags": {"items": {"maxLength": 2}}}}
    made = Tool("tag", schema, lambda given, context: ran.append(given))
    output, is_error = await result_of(made, {"tags": ["ok", "x" * 5000]})
    assert (is_error, ran) == (True, [])
    assert output.startswith("Invalid input: $.tags[1]: 'xx")
    assert output.endswith("is too long")
    assert len(output) < 400


async def test_input_that_only_conversion_can_fault_is_invalid_input():
    @tool
    def book(day: datetime.date): ...

    output, is_error = await result_of(book, {"day": "tomorrow"})
    assert is_error
    assert output.startswith("Invalid input: $.day: ")


async def test_a_gate_that_denies_or_fails_stops_the_call():
    ran = []

    def note(n: int):
        ran.append(n)

    def gate(use, context):
        return 1 / use.input["n"] < 1

    calls = [("note", {"n": n}) for n in (0, 1, 2)]
    assert await results_of([note], *calls, on_tool_call=gate) == [
        ("note failed: ZeroDivisionError", True),
        ("This call of note was denied.", True),
        ("null", False),
    ]
    assert ran == [2]


class Abort(BaseException):
    pass


@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize(
    ("error", "words"),
    [
        (ToolError("No such order."), "No such order."),
        (KeyError("k"), "broken failed: KeyError"),
        (TimeoutError("its own"), "broken failed: TimeoutError"),
        (Abort("now"), "broken failed: Abort"),
        (asyncio.CancelledError(), "broken failed: CancelledError"),
        (StopIteration(), "broken failed: "),
        (SystemExit(3), "broken failed: "),
    ],
)
async def test_whatever_a_tool_raises_is_an_error_result(error, words, is_async):
    def plain():
        raise error

    async def awaited():
        raise error

    output, is_error = await result_of(tool(awaited if is_async else plain, name="broken"))
    assert is_error
    assert words in output


async def test_timeouts_of_the_agent_and_of_a_tool():
    release = threading.Event()

    async def waits():
        await asyncio.Event().wait()

    @tool(timeout=0.02)
    def blocks():
        release.wait(30)

    calls, limits = [("waits", {}), ("blocks", {})], Limits(tool_timeout=0.05)
    results = await results_of([waits, blocks], *calls, limits=limits)
    release.set()
    assert results == [
        ("waits gave no result within 0.05 s. It may or may not have run.", True),
        ("blocks gave no result within 0.02 s. It may or may not have run.", True),
    ]


async def test_sync_calls_run_together_and_results_keep_call_order():
    finished = [threading.Event() for _ in range(21)]
    finished[20].set()

    def after_the_next(n: int):
        assert finished[n + 1].wait(30)
        finished[n].set()
        return n

    results = await results_of([after_the_next], *[("after_the_next", {"n": n}) for n in range(20)])
    assert results == [(str(n), False) for n in range(20)]


async def test_only_so_many_calls_run_at_once():
    active, counts, full = set(), [], asyncio.Event()

    async def work(context: ToolContext):
        active.add(context.call_id)
        counts.append(len(active))
        if len(active) == toolbox.MAX_CONCURRENT_CALLS:
            full.set()
        await full.wait()
        await asyncio.sleep(0)
        active.remove(context.call_id)

    await results_of([work], *[("work", {})] * 50)
    assert (len(counts), max(counts)) == (50, toolbox.MAX_CONCURRENT_CALLS)


@pytest.mark.parametrize(
    ("value", "text"),
    [
        ({"at": Point(1), "n": float("nan")}, '{"at":{"x":1},"n":null}'),
        ("x" * 50, "x" * 50),
        ("x" * 53, "x" * 50 + "\n[Cut: 3 more characters.]"),
        (b"\xff", "[Not shown: 1 bytes of binary data.]"),
        ("a\ud800", "a\ufffd"),
        (["\ud800"], r"['\ud800']"),
    ],
)
async def test_a_result_becomes_text_of_a_capped_size(value, text):
    made = tool(lambda: value, name="give")
    assert await result_of(made, limits=Limits(max_tool_output=50)) == (text, False)


@pytest.mark.parametrize("is_async", [False, True])
async def test_surfaces_arrive_while_the_tool_runs(is_async):
    shown = threading.Event()

    def plain(context: ToolContext):
        context.surface("card", "one")
        assert shown.wait(30)
        context.surface("card", "two")

    async def awaited(context: ToolContext):
        context.surface("card", "one")
        assert await asyncio.to_thread(shown.wait, 30)
        context.surface("card", "two")

    agent = agent_calling([tool(awaited if is_async else plain, name="draw")], ("draw", {}))
    seen = []
    async for event in agent.send(agent.create_session(), "Go."):
        if isinstance(event, events.Surface | events.ToolResult):
            seen.append(event)
            shown.set()
    assert seen == [
        events.Surface("card", "one"),
        events.Surface("card", "two"),
        events.ToolResult("call_1_1", "draw", "null"),
    ]


async def test_surfaces_are_capped_and_end_with_their_call():
    kept = []

    def flood(context: ToolContext):
        kept.append(context)
        while True:
            context.surface("card", "x" * (1 << 20))

    seen = await events_of(agent_calling([flood], ("flood", {})))
    assert len(only(events.Surface, seen)) == 15
    assert "characters of surfaces" in only(events.ToolResult, seen)[0].output
    with pytest.raises(ToolError, match="has ended"):
        kept[0].surface("card", "late")
