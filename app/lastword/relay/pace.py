"""An attempt's clock: how its reply is paced, and which deadline it has missed.

A timeout round each read would cost more than the audit. So the loop only notes times, and one
timer looks at them now and then. Time spent on a slow client is never held against the upstream.
"""

import asyncio
from collections.abc import Callable
from time import monotonic

from lastword.settings import UpstreamSettings
from lastword_auditor.audit import Audit, Judged
from lastword_auditor.dialects.base import CONTENT, PING

# An unstreamed reply has no head until the model has finished.
UNSTREAMED_FIRST_BYTE_SECONDS = 900
# A model that thinks in private can send nothing but pings for many minutes.
PROGRESS_SECONDS = 1200
# After a terminal event or `[DONE]` nothing more is owed, so only the end of the body is awaited.
CLOSING_SECONDS = 5
# An event that trickles in is progress too, once it is longer than any ping.
LONGEST_PING_BYTES = 1024


class Pace:
    def __init__(self, settings: UpstreamSettings, streamed: bool, audit: Audit | None) -> None:
        self.started_at = self._heard_at = monotonic()
        self.listening_since: float | None = self.started_at  # None while the client is awaited
        self.first_content: float | None = None
        self.longest_gap: float | None = None
        self._gap = 0.0  # the wait since the last progress, up to the last bytes
        self._unframed = 0  # bytes since the last event
        self._settings = settings
        self._audit = audit
        self._first_byte: float | None = settings.first_byte_timeout or max(
            settings.idle_timeout, 0 if streamed else UNSTREAMED_FIRST_BYTE_SECONDS
        )
        self._progress = settings.progress_timeout or max(settings.idle_timeout, PROGRESS_SECONDS)
        self._timer: asyncio.TimerHandle | None = None
        # No deadline is shorter, so a timer this frequent is never late for a new one.
        self._period = min(
            CLOSING_SECONDS,
            self._first_byte,
            self._progress,
            settings.idle_timeout,
            settings.trailing_timeout,
            settings.client_timeout,
        )

    def watch(self, on_miss: Callable[[str], None]) -> None:
        name, due = self._next_deadline()
        left = due - monotonic()
        if left <= 0:
            on_miss(name)
        else:
            loop = asyncio.get_running_loop()
            self._timer = loop.call_later(min(left, self._period), self.watch, on_miss)

    def stop(self) -> None:
        if self._timer is not None:
            self._timer.cancel()

    def wait_for_client(self) -> None:
        self._heard_at, self.listening_since = monotonic(), None

    def head_came(self) -> None:
        self._first_byte = None
        self.wait_for_client()

    def chunk_came(self, chunk: bytes, events: list[Judged]) -> None:
        """The client is awaited from here, until `listening_since` is set again."""
        now = self._heard_at = monotonic()
        self._gap += now - (self.listening_since or now)
        self.listening_since = None
        for kind, _, _ in events:
            self._unframed = 0
            if kind is not PING:
                if self.longest_gap is None:
                    self._look_for_content(kind is CONTENT)
                elif self._gap > self.longest_gap:
                    self.longest_gap = self._gap
                self._gap = 0.0
        if not events and self._audit is not None:
            self._note_part_of_event(self._audit, len(chunk))

    def stalled(self) -> None:
        """The stall itself was a gap."""
        if self.longest_gap is not None and self.listening_since is not None:
            self.longest_gap = max(self.longest_gap, self._gap + monotonic() - self.listening_since)

    def _look_for_content(self, is_content: bool) -> None:
        if is_content or (self._audit is not None and self._audit.has_content):
            self.first_content, self.longest_gap = self._heard_at - self.started_at, 0.0

    def _note_part_of_event(self, audit: Audit, size: int) -> None:
        self._unframed = self._unframed + size if audit.body.decoder.in_event else 0
        if self._unframed > LONGEST_PING_BYTES or audit.blind:
            if self.longest_gap is not None:
                self.longest_gap = max(self.longest_gap, self._gap)
            self._gap = 0.0

    def _next_deadline(self) -> tuple[str, float]:
        settings, audit, since = self._settings, self._audit, self.listening_since
        if since is None:
            return "client_timeout", self._heard_at + settings.client_timeout
        if self._first_byte is not None:
            return "first_byte_timeout", since + self._first_byte
        idle, progress_at = since + settings.idle_timeout, since - self._gap
        if audit is None:
            return "idle_timeout", idle
        if audit.claim is not None or audit.saw_done:
            # Usage may still trail a last word, and in some dialects content can take it back.
            patience = min(settings.trailing_timeout, settings.idle_timeout)
            if audit.is_over or audit.saw_done:
                patience = min(patience, CLOSING_SECONDS)
            return "trailing_timeout", progress_at + patience
        if progress_at + self._progress < idle:
            return "progress_timeout", progress_at + self._progress
        return "idle_timeout", idle
