"""A stored file is loaded only where it is sent: in a model's request, or to a client."""

import asyncio
import re
import secrets
from collections.abc import AsyncGenerator, AsyncIterator, Sequence
from contextlib import aclosing
from dataclasses import replace
from typing import Any, Literal, TypeAlias, cast
from urllib.parse import quote

from lastword.chat.store.files import SessionFiles
from lastword.chat.store.references import (
    Reference,
    at_url,
    swap_in_event,
    swap_in_messages,
    swap_in_session,
)
from lastword.chat.store.rows import Numbered
from lastword.net.bodies.memory import Share
from lastword.net.errors import LimitError
from lastword.records.metrics.refusals import Refusals
from lastword_auditor.wire import Outcome
from lastword_harness.content.messages import Attachment, SessionMessage, files_in
from lastword_harness.frontends.base import StreamStart
from lastword_harness.models.base import Failure, Model, ModelRequest, OnDelta, Reply

COPIES = 2  # as a value, and written out for a model
FileForm: TypeAlias = Literal["data", "links"]
_ID_LENGTH = 64
_LINK_END = re.compile(rf"/files/([0-9a-f]{{{_ID_LENGTH}}})(\?|$)")
_LONGEST_LINK = 8192


class TurnFiles:
    """Those that a turn has sent, which its next round will most likely send again."""

    def __init__(self, files: SessionFiles, share: Share, session_bytes: int) -> None:
        self._files = files
        self._share = share
        self._session_bytes = session_bytes
        self._loaded: dict[Reference, str] = {}
        # The lengths of those that the turn itself holds, such as its tools', by their URL's `id`.
        self._own: dict[int, int] = {}
        self._loading = asyncio.Lock()  # delegates run at once, and a share waits only once

    async def put_into(self, messages: Sequence[SessionMessage]) -> Sequence[SessionMessage]:
        if not (parts := files_in(messages)):
            return messages
        async with self._loading:
            missing = set(filter(None, map(Reference.of, parts))) - self._loaded.keys()
            own = {id(url): len(url) for p in parts if (url := p["url"]).startswith("data:")}
            if missing or own.items() - self._own.items():
                self._own |= own
                as_base64 = sum(file.size for file in (*self._loaded, *missing)) * 4 // 3
                held = self._session_bytes + as_base64 + sum(self._own.values())
                await self._share.grow_to(COPIES * held)
            if missing:
                self._loaded |= await self._files.data_urls(missing)
        return swap_in_messages(messages, self._with_data)

    def _with_data(self, part: Attachment) -> Attachment:
        return at_url(part, self._loaded[file]) if (file := Reference.of(part)) else part


class LoadingModel(Model):
    def __init__(self, model: Model, name: str, files: TurnFiles, refusals: Refusals) -> None:
        self.name = name  # a session remembers each model's context limit by it
        self._model = model
        self._files = files
        self._refusals = refusals

    async def reply(self, request: ModelRequest, on_delta: OnDelta) -> Reply:
        try:
            messages = await self._files.put_into(request.messages)
        except LimitError as error:
            self._refusals.note(error.limit)
            return Reply(outcome=Outcome.ERROR, failure=Failure(f"error: {error.message}"))
        return await self._model.reply(replace(request, messages=messages), on_delta)

    async def context_tokens(self, request: ModelRequest) -> int:
        return await self._model.context_tokens(request)

    async def aclose(self) -> None:
        await self._model.aclose()


class FileDelivery:
    """Gives a client the session's files, as links or as data URLs.

    Data is not loaded for a frontend to encode, since most turns repeat none of it. The frontend
    gets a data URL whose payload is a placeholder, which is filled in as the reply's bytes go out.
    """

    def __init__(self, files: SessionFiles, form: FileForm, root_path: str = "") -> None:
        self._root_path = root_path
        self._files = files
        self._form = form
        self._mark = secrets.token_hex(16)  # it is never sent, so no text can pass for one
        self._placed: dict[str, Reference] = {}

    @property
    def has_placeholders(self) -> bool:
        return bool(self._placed)

    def view(self, view: StreamStart) -> StreamStart:
        return replace(view, session=swap_in_session(view.session, self._shown))

    async def events(
        self, batches: AsyncIterator[list[Numbered]]
    ) -> AsyncGenerator[list[Numbered]]:
        async with aclosing(cast(Any, batches)):
            async for batch in batches:
                yield [Numbered(id, swap_in_event(event, self._shown)) for id, event in batch]

    async def filled(self, written: bytes) -> AsyncIterator[bytes]:
        """Raises `DatabaseError` if a file can't be read."""
        first, *others = written.split(self._mark.encode()) if self._placed else [written]
        yield first
        if not others:
            return
        wanted = (self._placed[other[:_ID_LENGTH].decode()] for other in others)
        after = (other[_ID_LENGTH:] for other in others)
        async for piece, is_last in self._files.in_base64(wanted):
            yield piece + next(after) if is_last else piece

    def _shown(self, part: Attachment) -> Attachment:
        if (file := Reference.of(part)) is None:
            return part
        if self._form == "data":
            self._placed[file.id] = file
            return at_url(part, file.data_url([self._mark, file.id]))
        session = quote(self._files.session_id, safe="")
        path = f"{self._root_path}/api/sessions/{session}/files/{file.id}"
        return at_url(
            part, f"{path}?name={quote(part['name'], safe='')}" if "name" in part else path
        )


def linked_id(url: str) -> str | None:
    """Of the file that one of our links names. A client may have put our origin before it."""
    found = len(url) <= _LONGEST_LINK and _LINK_END.search(url)
    return found[1] if found else None
