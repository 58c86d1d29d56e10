"""A stored file is loaded only for a model's request that has it."""

import asyncio
from collections.abc import Sequence
from dataclasses import replace

from lastword.bodies.memory import Share
from lastword.http.errors import LimitError
from lastword.store.files import SessionFiles
from lastword.store.references import Reference, at_url, swap_in_messages
from lastword.telemetry.refusals import Refusals
from lastword_auditor.wire import Outcome
from lastword_harness.messages import Attachment, Message, files_in
from lastword_harness.models.base import Failure, Model, ModelRequest, OnDelta, Reply

COPIES = 2  # as a value, and written out for a model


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

    async def put_into(self, messages: Sequence[Message]) -> Sequence[Message]:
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
