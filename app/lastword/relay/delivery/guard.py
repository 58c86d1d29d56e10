"""The `guard` and `hold` modes: a whole answer, or an error that the client's SDK raises."""

from collections.abc import Awaitable

import msgspec

from lastword.refusal import Refusal
from lastword.relay import headers
from lastword.relay.attempt import Attempt, Stopped
from lastword.relay.client import Client
from lastword.relay.delivery.failure import failure_of
from lastword.relay.delivery.held import CAPS, Held
from lastword.relay.delivery.keep_alive import KeepAlive
from lastword.relay.delivery.observe import Observe
from lastword.relay.delivery.whole_events import WholeEvents
from lastword_auditor.audit import Audit, Judged
from lastword_auditor.dialects.base import Kind
from lastword_auditor.dialects.provider_errors import error_message
from lastword_auditor.framing.body import Form


class Guard(Observe):
    def __init__(
        self,
        client: Client,
        attempt: Attempt,
        held: Held,
        may_retry: bool,
        retries_empty: bool,
        keep_alive: KeepAlive | None,
    ) -> None:
        super().__init__(client, attempt, held, may_retry, retries_empty)
        assert attempt.tap is not None, "only generation is guarded"
        self._tap, self._audit = attempt.tap, attempt.tap.audit
        self._events = WholeEvents(self._audit)
        self._keep_alive = keep_alive
        self._providers_words: str | None = None

    async def on_head(self) -> None:
        attempt = self._attempt
        if self._audit.blind:  # an encoding that we can't undo, and so can't mix with padding
            self._pause_padding(True)
            if self._client.status is not None:
                raise Stopped("unknown_encoding")
        media_type = headers.find(attempt.headers, b"content-type").lower()
        if attempt.accepted and attempt.call.ask.streamed and b"event-stream" in media_type:
            if self._keep_alive:
                self._keep_alive.upstream_head = self._head()
            if self._is_due_at_head():
                await self._commit()

    def on_chunk(self, chunk: bytes, events: list[Judged]) -> Awaitable[None] | None:
        ready = self._events.take(chunk, events) if self._attempt.accepted else chunk
        if not self.committed:
            self._note_providers_words(events)
            return self._keep(chunk, ready, events)
        if ready is chunk:  # plain content
            return self._client.write_now(chunk)
        return self._pass_on(chunk, ready, events)

    async def finish(self) -> None:
        attempt, client = self._attempt, self._client
        if self._keep_alive:
            self._keep_alive.stop()
        if attempt.failure == "client_timeout":
            return
        self._note_providers_words([self._tap.last_event] if self._tap.last_event else [])
        if attempt.is_answer and attempt.failure not in CAPS:
            await self._finish_answer()
        elif attempt.status is not None and not attempt.accepted and client.status != 200:
            await super().finish()  # the provider's own error, which every SDK raises
        else:
            await self._fail(failure_of(attempt, self._providers_words))

    async def _fail(self, failure: Refusal) -> None:
        """The error, and then no end to the body: some clients raise on nothing less."""
        client, audit = self._client, self._audit
        self.has_failed = True
        if client.status is None:
            client.notes += headers.request_ids(self._attempt.headers)
            raise failure
        given = self._events.given if self.committed else 0
        dialect, message = audit.dialect, client.sign(failure)
        if self._is_array(given):
            error = msgspec.json.encode(dialect.error_body(502, failure.code, message))
            ending = (b"," if given and self._events.gave_a_value else b"[") + error + b"]"
        else:
            ending = dialect.error_event(failure.code, message, audit.tracker.next_sequence_number)
            if given and (audit.blind or audit.body.form is Form.JSON_OBJECT):
                ending = b"\n\n" + ending
            elif given and self._events.lacks_blank_line:
                ending = b"\n" + ending
        await self._patiently(client.write(ending))

    def discard(self) -> None:
        super().discard()
        self._events.waiting.clear()
        self._pause_padding(False)
        if self._keep_alive:
            self._keep_alive.upstream_head = None

    async def _finish_answer(self) -> None:
        rest = self._events.rest(self._tap.last_event)
        if self._audit.blind:
            rest = bytes(self._events.waiting)
        self._held.add(rest)
        if self._client.status is None and not self._attempt.call.ask.streamed:
            self._client.notes.append((b"content-length", b"%d" % self._held.size))
        await self._commit()
        await self._patiently(self._client.end())

    async def _pass_on(self, chunk: bytes, ready: bytes, events: list[Judged]) -> None:
        self._note_providers_words(events)
        if self._audit.blind:
            self._pause_padding(True)  # it could land inside an event
        if ready:
            await self._client.write(ready)
        if self._events.doubted_from is not None and (passed_cap := self._held.book(len(chunk))):
            raise Stopped(passed_cap)

    def _note_providers_words(self, events: list[Judged]) -> None:
        for kind, _, data in events:
            if kind is Kind.ERROR and self._providers_words is None:
                self._providers_words = error_message(data)

    async def _overflow(self, setting: str) -> None:
        if not self._attempt.accepted and self._client.status is not None:
            raise Stopped(setting)  # an error page must not follow our padding
        await self._commit()

    async def _commit(self) -> None:
        audit = self._audit
        self._pause_padding(True)  # held bytes go out in pieces, not in events
        await super()._commit()
        if self._attempt.accepted and not audit.blind and audit.body.form is not Form.JSON_OBJECT:
            self._pause_padding(False)

    def _is_due(self, audit: Audit, events: list[Judged]) -> bool:
        """Content that is kept back is no reason to give up a retry, or an HTTP error."""
        if (doubted_from := self._events.doubted_from) is None:
            return super()._is_due(audit, events)
        sound = [event for event in events if event[1] <= doubted_from]
        return any(kind is Kind.CONTENT for kind, _, _ in sound) and super()._is_due(audit, sound)

    def _is_due_at_head(self) -> bool:
        return not self._may_retry

    def _is_array(self, given: int) -> bool:
        if given:
            return self._audit.body.form is Form.JSON_ARRAY
        return self._keep_alive is not None and self._keep_alive.in_array and not self.committed

    def _head(self) -> headers.Headers:
        """Without a length, since an error may have to follow."""
        if not self._attempt.accepted:
            return self._attempt.headers
        return headers.without(self._attempt.headers, b"content-length")

    def _pause_padding(self, paused: bool) -> None:
        if self._keep_alive:
            self._keep_alive.paused = paused


class Hold(Guard):
    def _is_due_at_head(self) -> bool:
        return False

    def _is_due(self, audit: Audit, events: list[Judged]) -> bool:
        return False

    async def _overflow(self, setting: str) -> None:
        raise Stopped(setting)
