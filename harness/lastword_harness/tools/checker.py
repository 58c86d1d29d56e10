"""Schema checks that never hold the event loop, and always end.

A `pattern` can backtrack, `uniqueItems` is quadratic, and `$ref` under `anyOf` is exponential. A
thread would not do: it can't be stopped, and `re` keeps the GIL. So only a check that is sure to be
brief runs here. Any other runs in a process, which ends at its deadline.
"""

import asyncio
import atexit
import json
import logging
import os
import subprocess
import sys
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from typing import Any

from lastword_harness.support import large_json
from lastword_harness.support.long_work import run_work
from lastword_harness.tools import schemas
from lastword_harness.tools.base import Tool

PROCESSES = 2  # for each kind of check
# Each takes some 20 ms at worst.
BRIEF_SCHEMA = 100  # its weight
BRIEF_INPUT = 3000  # its weight, times the schema's
CHARACTERS_PER_VALUE = 1000
_UNBOUNDED = {
    "patternProperties", "uniqueItems", "unevaluatedItems", "unevaluatedProperties",
    "$id", "$dynamicRef", "$recursiveRef",
}  # fmt: skip
_UNBOUNDED_AS_TEXT = ("pattern", "id")  # or else they are the names of properties
logger = logging.getLogger(__name__)


class CheckError(Exception):
    """The check gave no answer."""


class CheckTimeoutError(CheckError):
    pass


async def check_schema(schema: Mapping[str, Any], seconds: float) -> list[str]:
    is_brief = _weight(schema, BRIEF_SCHEMA, schema) <= BRIEF_SCHEMA
    return await _run(schemas.schema_problems, [schema], is_brief, seconds)


async def check_input(schema: Mapping[str, Any], given: Any, seconds: float) -> list[str]:
    room = BRIEF_INPUT // _weight(given, BRIEF_INPUT)
    is_brief = _weight(schema, room, schema) <= room
    return await _run(schemas.input_problems, [schema, given], is_brief, seconds)


async def problems_with(tool: Tool, given: Any, seconds: float) -> list[str]:
    try:
        return await check_input(tool.input_schema, given, seconds)
    except CheckTimeoutError:
        logger.warning("an input of tool %s passed input_check_timeout", tool.name)
        limit = f"input_check_timeout ({seconds:g} s)"
        return [f"it could not be checked against the schema within {limit}"]


async def _run(
    check: Callable[..., list[str]], arguments: list[Any], is_brief: bool, seconds: float
) -> list[str]:
    if not is_brief:
        asked, encoder = [check.__name__, seconds, arguments], json.JSONEncoder(default=_plain)
        is_long = not large_json.is_brief(asked)
        request = await run_work("turn", is_long, large_json.write, asked, encoder)
        return await _pool(check.__name__, os.getpid()).ask(request)
    await asyncio.sleep(0)  # many brief checks add up
    try:
        return check(*arguments)
    except Exception as error:
        raise CheckError(schemas.shortened(f"{type(error).__name__}: {error}")) from error


def _plain(value: Any) -> Any:
    return dict(value) if isinstance(value, Mapping) else str(value)


def _weight(value: Any, most: int, schema: Mapping[str, Any] | None = None) -> int:
    """Its values, counted until they pass `most`.

    Within a `schema`, a `$ref` weighs what it refers to, and a keyword with no bound is too much.
    """
    weight, unread = 1, [value]
    while unread and weight <= most:
        item = unread.pop()
        if isinstance(item, str):
            weight += len(item) // CHARACTERS_PER_VALUE
        elif isinstance(item, Mapping | list | tuple) and (weight := weight + len(item)) <= most:
            if not isinstance(item, Mapping):
                unread += item
                continue
            unread += [*item, *item.values()]
            if schema is None:
                continue
            has_text = any(isinstance(item.get(key), str) for key in _UNBOUNDED_AS_TEXT)
            if has_text or not _UNBOUNDED.isdisjoint(item):
                return most + 1
            if "$ref" in item:
                if (target := _definition(schema, item["$ref"])) is None:
                    return most + 1
                unread.append(target)
    return weight


def _definition(schema: Mapping[str, Any], reference: Any) -> Any:
    """Only for the plain form that schema generators write."""
    match reference.split("/", 3) if isinstance(reference, str) else None:
        case ["#", "$defs" | "definitions" as place, name] if name.isidentifier():
            found = schema.get(place)
            return found.get(name) if isinstance(found, Mapping) else None
    return None


class _Pool:
    """Processes that start when they are first needed. It belongs to no event loop."""

    def __init__(self) -> None:
        self._threads = ThreadPoolExecutor(PROCESSES, "schema-check")
        self._idle: list[subprocess.Popen[bytes]] = []
        atexit.register(self._close, os.getpid())

    async def ask(self, request: bytes) -> list[str]:
        return await asyncio.wrap_future(self._threads.submit(self._exchange, request))

    def _exchange(self, request: bytes) -> list[str]:
        process = self._take()
        assert process.stdin and process.stdout
        line = b""
        with suppress(OSError):
            process.stdin.writelines([request, b"\n"])
            process.stdin.flush()
            line = process.stdout.readline()
        if not line:
            _end(process)
            overran = process.returncode == schemas.OVERRAN
            raise CheckTimeoutError if overran else CheckError("its process died")
        self._idle.append(process)
        if isinstance(answer := json.loads(line), str):
            raise CheckError(answer)
        return list(answer)

    def _take(self) -> subprocess.Popen[bytes]:
        with suppress(IndexError):
            while (process := self._idle.pop()).poll() is not None:
                _end(process)
            return process
        return _start()

    def _close(self, owner: int) -> None:
        while self._idle and owner == os.getpid():
            (process := self._idle.pop()).kill()
            _end(process)


@cache
def _pool(kind: str, pid: int) -> _Pool:
    """By kind, so that new schemas never delay running turns. By pid, as a fork has no threads."""
    return _Pool()


def _start() -> subprocess.Popen[bytes]:
    try:
        process = subprocess.Popen(
            [sys.executable, "-P", schemas.__file__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env={**os.environ, "PYTHONPATH": os.pathsep.join(map(str, sys.path))},
            start_new_session=True,  # Ctrl-C is for its parent, whose turns may still finish
        )
    except OSError as error:
        raise CheckError(f"its process can't start: {error.strerror}") from error
    if not (process.stdout and process.stdout.readline()):
        _end(process)
        raise CheckError("its process can't start")
    return process


def _end(process: subprocess.Popen[bytes]) -> None:
    with suppress(OSError), process:  # closes its pipes, and waits for it
        pass
