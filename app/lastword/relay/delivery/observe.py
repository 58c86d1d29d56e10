"""The `observe` mode: the upstream's bytes, unchanged, as they arrive."""

import asyncio
from collections.abc import Awaitable

from lastword.relay import headers
from lastword.relay.attempt import Attempt
from lastword.relay.client import Client
from lastword.relay.delivery.failure import failure_of
from lastword.relay.delivery.held import Held
from lastword_auditor import FinishCause, Outcome
from lastword_auditor.audit import Audit, Judged
from lastword_auditor.dialects.base import CONTENT
from lastword_auditor.framing.body import Form


class Observe:
    def __init__(
        self, client: Client, attempt: Attempt, held: Held, may_retry: bool, retries_empty: bool
    ) -> None:
        self.committed = False
        self.is_behind = True  # the client lacks something that came
        self.has_failed = False  # the client got an error of ours in the reply's place
        self._client = client
        self._attempt = attempt
        self._held = held
        self._may_retry = may_retry
        self._retries_empty = retries_empty

    async def on_head(self) -> None:
        if not self._may_retry:
            await self._commit()

    def on_chunk(self, chunk: bytes, events: list[Judged]) -> Awaitable[None] | None:
        if self.committed:
            return self._client.write_now(chunk)
        return self._keep(chunk, chunk, events)

    async def finish(self) -> None:
        """What broke off breaks off for the client too: a reset is never tidied into an end."""
        attempt = self._attempt
        if attempt.status is None:
            raise failure_of(attempt)
        if attempt.failure == "client_timeout":
            return
        if not self.committed:
            await self._commit()
        if attempt.cause is FinishCause.ITERATOR_END or self._only_lingered():
            await self._patiently(self._client.end())

    def discard(self) -> None:
        self._held.release()

    def _only_lingered(self) -> bool:
        """We stopped waiting for a reply that had its last word, and promised no length."""
        attempt = self._attempt
        gave_up = attempt.failure == "trailing_timeout" or attempt.was_stopped
        had_last_word = attempt.tap is not None and attempt.tap.audit.claim is not None
        return gave_up and had_last_word and not headers.find(attempt.headers, b"content-length")

    async def _keep(self, chunk: bytes, ready: bytes, events: list[Judged]) -> None:
        passed_cap = self._held.book(len(chunk))
        self._held.add(ready)
        if passed_cap:
            await self._overflow(passed_cap)
        elif self._attempt.tap and self._is_due(self._attempt.tap.audit, events):
            await self._commit()

    async def _overflow(self, setting: str) -> None:
        """The chance of a retry is worth less than the reply."""
        await self._commit()

    def _is_due(self, audit: Audit, events: list[Judged]) -> bool:
        """Whether the client could use what has come. An unstreamed reply waits for its verdict."""
        attempt = self._attempt
        if not attempt.accepted:
            return False
        if audit.blind:
            return not audit.findings.broken
        if not attempt.call.ask.streamed or audit.body.form is Form.JSON_OBJECT:
            return False
        if not self._may_retry:
            return audit.tracker.recognised
        if any(kind is CONTENT for kind, _, _ in events):
            return True
        empty = audit.claim is Outcome.COMPLETED and not audit.has_content
        return (
            audit.claim is not None and not audit.in_doubt and not (empty and self._retries_empty)
        )

    def _head(self) -> headers.Headers:
        return self._attempt.headers

    async def _commit(self) -> None:
        client, held = self._client, self._held
        self.committed = True
        if client.status is None:
            await client.start(self._attempt.status or 502, self._head())
        while piece := held.take():
            await self._patiently(client.write(piece))
            if held.size:  # a write to a client that has left never waits, so we would not hear
                await asyncio.sleep(0)
        held.release()
        self.is_behind = False

    def _patiently(self, writing: Awaitable[None]) -> Awaitable[None]:
        """For a write that the attempt's clock no longer watches."""
        return self._client.patiently(writing, self._attempt.call.upstream.client_patience)
