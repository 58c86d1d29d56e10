"""A request's JSON body, read under a cap."""

import asyncio
import codecs
import gc
import math
import sys
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

from fastapi import Request

from lastword.api.context import config_of, share_of
from lastword.api.history import LEFT_OUT, HistoryReader
from lastword.net.asgi import request_of
from lastword.net.bodies.long_json import (
    MAX_WIDE_CHARACTERS,
    TooLongStringError,
    TooManyKeysError,
    load,
    parser,
)
from lastword.net.errors import LimitError
from lastword_harness import HarnessError
from lastword_harness.frontends import frontend_of
from lastword_harness.frontends.base import ChatRequest, ClientWire, TooManyFieldsError
from lastword_harness.support.large_json import MAX_DEPTH, excess
from lastword_harness.support.long_work import run_work

W = TypeVar("W", bound=ClientWire)

COPIES = 2  # as text, and as values
RARELY = 100  # middle collections for each full one. Python's own is 10
_usual: list[int] = []  # an entry for each block that is open, and the first is the real one


@dataclass(frozen=True, slots=True)
class Posted:
    body: dict[str, Any]
    is_large: bool  # so work on it must be off the event loop
    is_abridged: bool  # images before its last user's message were left out
    max_fields: int

    async def parse(self, kind: type[W]) -> W:
        try:
            return await run_work("chat", self.is_large, kind.parse, self.body, self.max_fields)
        except TooManyFieldsError:
            raise _too_many_fields(self.max_fields) from None

    async def parse_chat(self, kind: type[ChatRequest]) -> ChatRequest:
        asked = await self.parse(kind)
        return asked.abridged() if self.is_abridged else asked


@asynccontextmanager
async def reading_json(request: Request, has_history: bool = True) -> AsyncIterator[Posted]:
    settings, share = config_of(request).settings, share_of(request)
    reader = HistoryReader(settings, share, COPIES, has_history)
    next_piece = partial(_next_piece, request.stream(), settings.client_timeout)
    read = await reader.read(request_of(request.scope), next_piece)
    is_large, most = share.is_long, settings.max_chat_fields
    with few_full_collections() if is_large else nullcontext():
        share.settle(mask := len(read.plain) * is_large)  # which a long text has while it is parsed
        body = await run_work("chat", is_large, _parse, read.plain, most)
        share.settle(-mask)
        del read
        if reader.left_out:
            of_history = await run_work("chat", True, _left_out_of_history, body)
            if of_history < reader.left_out:
                reader.refuse()
        yield Posted(body, is_large, reader.left_out > 0, most)


@contextmanager
def few_full_collections() -> Iterator[None]:
    """Each stalls all streams, to walk every parsed value. Some come if large bodies never stop."""
    young, middle, full = gc.get_threshold()
    _usual.append(full)
    gc.set_threshold(young, middle, RARELY)
    try:
        yield
    finally:
        gc.set_threshold(young, middle, _usual.pop())


async def _next_piece(stream: AsyncIterator[bytes], patience: float) -> bytes | None:
    try:
        async with asyncio.timeout(patience):
            return await anext(stream, None)
    except TimeoutError:
        words = "the request's body stopped for longer than client_timeout"
        raise LimitError(408, "client_timeout", words, "client_timeout") from None


def _too_many_fields(most: int) -> LimitError:
    words = f"the request has more than max_chat_fields ({most})"
    return LimitError(413, "request_too_large", words, "max_chat_fields")


def _parse(body: bytes, max_keys: int) -> dict[str, Any]:
    try:
        value = load(body.removeprefix(codecs.BOM_UTF8), max_keys, _parse_strictly)
    except TooManyKeysError:
        raise _too_many_fields(max_keys) from None
    except TooLongStringError:
        words = f"a string that is not ASCII has more than {MAX_WIDE_CHARACTERS} characters"
        raise LimitError(413, "request_too_large", words, "string_length") from None
    except (ValueError, RecursionError) as error:
        raise HarnessError(f"the body is not JSON: {error}") from None
    if not isinstance(value, dict):
        raise HarnessError("the body must be a JSON object")
    if excess(value, sys.maxsize):
        words = f"the body is nested more than {MAX_DEPTH} deep"
        raise LimitError(400, "invalid_request", words, "nesting")
    return value


def _finite(text: str) -> float:
    """Python would write the others back as words that no client can parse."""
    if not math.isfinite(number := float(text)):
        raise ValueError(f"{text[:32]} is not a finite number")
    return number


_parse_strictly = parser("surrogatepass", parse_constant=_finite, parse_float=_finite)


def _left_out_of_history(body: dict[str, Any]) -> int:
    """How many files were left out of what a frontend ignores."""
    kind = frontend_of(body)
    if not (kind and kind.resends_history and isinstance(messages := body.get("messages"), list)):
        return 0
    users = (at for at, m in enumerate(messages) if isinstance(m, dict) and m.get("role") == "user")
    asked = max(users, default=0)
    count, unread = 0, messages[:asked]
    match messages:
        case [*_, {"role": "assistant" | "tool"}]:  # of these, only decisions and text are read
            unread += [part for message in messages[asked:] for part in _file_parts(message)]
    while unread:
        if isinstance(value := unread.pop(), dict | list):
            unread += value.values() if isinstance(value, dict) else value
        count += value == LEFT_OUT
    return count


def _file_parts(message: Any) -> list[Any]:
    match message:
        case {"parts": list(parts)} | {"content": list(parts)}:
            kinds = ("file", "image", "document")
            return [part for part in parts if isinstance(part, dict) and part.get("type") in kinds]
    return []
