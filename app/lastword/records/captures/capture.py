"""A capture, and its file: JSON lines, with the head first, then each chunk, then the ending."""

import base64
import dataclasses
import json
import re
from collections.abc import Iterator
from datetime import datetime
from typing import Annotated, Any, Literal

import msgspec

from lastword.settings.text_files import to_utf8
from lastword_auditor.wire import (
    DIALECTS,
    ENDPOINTS,
    Audit,
    AuditorError,
    Ending,
    Options,
    Report,
    RequestInfo,
)

Seconds = Annotated[float, msgspec.Meta(ge=0)]  # since the request was sent
_MARK = re.compile(rb'\s*\{\s*"lastword_capture"')
_SPACE = re.compile(r"\s*")


class CaptureError(Exception):
    """The capture can't be judged."""


class Terms(msgspec.Struct, kw_only=True):
    """How the reply was judged."""

    dialect: str
    framing: str
    request: RequestInfo  # only numbers, flags and the model's name
    options: Options
    is_for_sdk: bool
    stops_at_loop: bool


class Head(msgspec.Struct, kw_only=True):
    lastword_capture: Literal[1]
    stream: str
    attempt: int
    time: datetime
    upstream: str
    terms: Terms
    at: Seconds
    status: Annotated[int, msgspec.Meta(ge=200, lt=600)]
    headers: list[tuple[str, str]]
    left_out_bytes: int = 0  # at the body's start


class Chunk(msgspec.Struct, omit_defaults=True, forbid_unknown_fields=True):
    at: Seconds
    text: str = ""
    base64: str = ""  # in place of text that is not UTF-8


class End(msgspec.Struct, kw_only=True):
    at: Seconds
    ending: Ending
    outcome: str
    bad_encoding: bool = False  # what followed the last chunk could not be inflated


class Capture(msgspec.Struct):
    head: Head
    chunks: list[tuple[float, bytes]]  # inflated
    end: End

    def lines(self) -> Iterator[bytes]:
        for line in (self.head, *(_chunk(*pair) for pair in self.chunks), self.end):
            yield msgspec.json.encode(line) + b"\n"

    def require_whole(self) -> None:
        if missing := self.head.left_out_bytes:
            raise CaptureError(
                f"its first {missing} bytes were left out, past max_capture_bytes. "
                f"Its outcome was {self.end.outcome[:32]!r}"
            )

    def judge(self, **changes: Any) -> Report:
        """As it was judged then, but for these changes to the options."""
        self.require_whole()
        terms, end = self.head.terms, self.end
        fitting = (e for e in ENDPOINTS if e.dialect.name == terms.dialect)
        if (
            endpoint := next((e for e in fitting if e.framing.name == terms.framing), None)
        ) is None:
            known = terms.dialect in DIALECTS
            raise CaptureError(
                f"its {'framing' if known else 'dialect'} is unknown to this version"
            )
        form = endpoint.framing_for(terms.request)
        audit = Audit(
            endpoint.dialect,
            dataclasses.replace(terms.options, **changes),
            form,
            terms.request,
            readable=(form,) if terms.is_for_sdk else (),
            stops_at_loop=terms.stops_at_loop,
        )
        for _, data in self.chunks:
            audit.feed(data)
        if end.bad_encoding:
            audit.reject_encoding()
        return audit.finish(end.ending.cause, self.head.status)


def parse_capture(data: bytes) -> Capture | None:
    """None if it is something else. An editor or `jq` may have written it anew."""
    if not _MARK.match(to_utf8(data[:4096])):
        return None
    try:
        values = list(_values(to_utf8(data).decode()))
        if not (isinstance(end := values[-1], dict) and "ending" in end):
            raise ValueError("it lacks its last line")
        head, chunks = values[0], msgspec.convert(values[1:-1], list[Chunk])
        return Capture(
            msgspec.convert(head, Head),
            [(c.at, c.text.encode() + base64.b64decode(c.base64)) for c in chunks],
            msgspec.convert(end, End),
        )
    except (ValueError, RecursionError, msgspec.ValidationError, AuditorError) as error:
        raise CaptureError(f"it is not a whole capture: {error}") from None


def _values(text: str) -> Iterator[Any]:
    decoder, at = json.JSONDecoder(), 0
    while (space := _SPACE.match(text, at)) and space.end() < len(text):
        value, at = decoder.raw_decode(text, space.end())
        yield value


def _chunk(at: float, data: bytes) -> Chunk:
    try:
        return Chunk(at, data.decode())
    except UnicodeDecodeError:
        return Chunk(at, base64=base64.b64encode(data).decode())
