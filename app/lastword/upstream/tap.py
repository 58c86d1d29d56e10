"""The audit of a reply in passing. Nothing that goes wrong here reaches the relayed bytes."""

import asyncio
import logging
from collections.abc import AsyncIterable, AsyncIterator
from typing import TypeAlias

from lastword.net.compression import CorruptBodyError, Inflater
from lastword.records.captures.recording import Recording
from lastword_auditor.wire import Audit, FinishCause, Judged, Kind, Options, Report

Chunks: TypeAlias = AsyncIterable[bytes]

# One network read may inflate to this much, which bounds both memory and the time it takes.
MAX_INFLATED_CHUNK_BYTES = 256 << 20

logger = logging.getLogger(__name__)


class Tap:
    def __init__(self, audit: Audit) -> None:
        self.audit = audit
        self.last_event: Judged | None = None  # one that the end of the body closed
        self._heard_ahead: dict[Kind, Judged] = {}
        self._has_given_up = False
        self.recording: Recording | None = None
        self.has_bad_encoding = False

    def hear(self, chunk: bytes) -> list[Judged]:
        if self.recording is not None:
            self.recording.add(chunk)
        if self._has_given_up:
            return []
        try:
            return self.audit.feed(chunk)
        except Exception as error:
            self._note_own_fault(error)
            return []

    def recall(self, chunk: bytes) -> list[Judged]:
        """In place of `hear`, for a chunk from `heard_ahead`: one event of each kind."""
        return list(self._heard_ahead.values())

    async def inflated(self, body: Chunks, inflater: Inflater) -> AsyncIterator[bytes]:
        """The plain body, for a receiver that needs its events."""
        try:
            async for chunk in body:
                for piece in inflater.inflate(chunk):
                    if piece:
                        yield piece
                    await asyncio.sleep(0)  # a few bytes can stand for a long time's work
        except CorruptBodyError:
            self._reject_encoding()

    async def heard_ahead(self, body: Chunks, inflater: Inflater) -> AsyncIterator[bytes]:
        """The body as it came. Each chunk is audited first, in turns."""
        async for chunk in body:
            heard: dict[Kind, Judged] = {}
            self._heard_ahead = heard
            limit = inflater.largest_output + MAX_INFLATED_CHUNK_BYTES
            try:
                for piece in () if self._has_given_up else inflater.inflate(chunk):
                    heard.update((event[0], event) for event in self.hear(piece))
                    if inflater.largest_output > limit:
                        self._give_up("max_event_bytes", "one read inflates to more than 256 MiB")
                    if self._has_given_up or self.audit.has_stopped:
                        break
                    await asyncio.sleep(0)
            except CorruptBodyError:
                self._reject_encoding()
            yield chunk

    def note_unknown_encoding(self) -> None:
        self._give_up("unknown_encoding", "the body's content-encoding can't be inflated")

    def finish(self, cause: FinishCause, status: int | None) -> Report:
        try:
            self.last_event = next(reversed(self.audit.close()), None)
            return self.audit.finish(cause, status)
        except Exception as error:
            self.audit = Audit(self.audit.dialect, Options())
            self._note_own_fault(error)
            return self.audit.finish(cause, status)

    def _reject_encoding(self) -> None:
        self._has_given_up = self.has_bad_encoding = True
        self.audit.reject_encoding()

    def _note_own_fault(self, error: Exception) -> None:
        # Not its message, which could quote the reply.
        trace = error.__traceback__
        blank = RuntimeError(type(error).__name__)
        logger.error("the auditor failed", exc_info=(RuntimeError, blank, trace))
        self._give_up("auditor_fault", f"the auditor raised {type(error).__name__}")

    def _give_up(self, code: str, details: str) -> None:
        self._has_given_up = True
        self.audit.give_up(code, details)
