"""JSON replies: whole, or in pieces if they are large or have files."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import suppress
from typing import Any

from fastapi import Response
from fastapi.responses import StreamingResponse
from starlette.types import Send

from lastword.chat.files import FileDelivery
from lastword.database import DatabaseError
from lastword.net.compression import PIECE_BYTES
from lastword_harness.frontends.base import AS_ASCII, dump
from lastword_harness.support.large_json import pieces

JSON_HEADERS = {"cache-control": "no-store", "x-content-type-options": "nosniff"}


def json_reply(value: Any, status: int = 200, headers: dict[str, str] | None = None) -> Response:
    return Response(dump(value), status, JSON_HEADERS | (headers or {}), "application/json")


class PiecewiseReply(StreamingResponse):
    async def stream_response(self, send: Send) -> None:
        """If a file's piece can't be read, the connection breaks, and so the client knows."""
        with suppress(DatabaseError):
            await super().stream_response(send)


def session_reply(
    value: Any,
    files: FileDelivery | None,
    is_large: bool,
    status: int = 200,
    headers: dict[str, str] | None = None,
) -> Response:
    """If it is large or has files, it is written in steps, and no faster than its client reads."""
    if not (is_large or (files and files.has_placeholders)):
        return json_reply(value, status, headers)

    async def steps() -> AsyncIterator[bytes]:
        piece = bytearray()
        for text in pieces(value, AS_ASCII):
            piece += text.encode()
            if len(piece) >= PIECE_BYTES:
                yield bytes(piece)
                piece.clear()
                await asyncio.sleep(0)
        yield bytes(piece)

    filled = (data async for s in steps() async for data in files.filled(s)) if files else steps()
    return PiecewiseReply(filled, status, JSON_HEADERS | (headers or {}), "application/json")
