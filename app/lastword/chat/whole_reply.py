"""A turn as one JSON object, for `stream: false`."""

import asyncio
from collections.abc import AsyncIterator, Coroutine
from typing import Any, Literal, TypeVar

from pydantic import BaseModel, ConfigDict, Field
from starlette.requests import ClientDisconnect
from starlette.types import Receive

from lastword.chat.event_stream import with_ending
from lastword.chat.store.rows import Numbered
from lastword.net.asgi import until_disconnect
from lastword_harness import events
from lastword_harness.frontends.base import StreamStart
from lastword_harness.frontends.native import INTERNAL_EVENTS, public_event

T = TypeVar("T")
_LEFT_OUT = (events.Text, events.Thinking, events.Progress, events.Round, events.Discard)


class WholeReply(BaseModel):
    """The turn's last event, with the others that a client must act on."""

    model_config = ConfigDict(extra="allow")

    session_id: str = Field(alias="sessionId")
    type: Literal["done", "error"] | None = Field(None, description="Absent if no turn was run.")
    events: list[dict[str, Any]]


async def whole_reply(
    batches: AsyncIterator[list[Numbered]] | None, view: StreamStart, receive: Receive
) -> dict[str, Any]:
    kept = await unless_left(_lasting_events(batches, view), receive)
    return {"sessionId": view.session["id"], **(kept[-1] if kept else {}), "events": kept[:-1]}


async def unless_left(work: Coroutine[Any, Any, T], receive: Receive) -> T:
    """A client that leaves stops listening at once, since that frees its session."""
    reading = asyncio.create_task(work)
    leaving = asyncio.create_task(until_disconnect(receive))
    try:
        await asyncio.wait([reading, leaving], return_when=asyncio.FIRST_COMPLETED)
        if not reading.done():
            raise ClientDisconnect
    finally:
        reading.cancel()
        leaving.cancel()
    return reading.result()


async def _lasting_events(
    batches: AsyncIterator[list[Numbered]] | None, view: StreamStart
) -> list[dict[str, Any]]:
    if batches is None:
        return []
    return [
        public_event(event, view.names_deciders)
        async for batch in with_ending(batches)
        for _, event in batch
        if not isinstance(event, _LEFT_OUT + INTERNAL_EVENTS)
    ]
