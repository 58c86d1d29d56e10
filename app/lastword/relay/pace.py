"""An attempt's clock: how its reply is paced, and which deadline it has missed.

A timeout round each read would cost more than the audit. So the loop only notes times, and one
timer looks at them now and then.
"""

import asyncio
from time import monotonic

from lastword.settings import UpstreamSettings

# An unstreamed reply has no head until the model has finished.
UNSTREAMED_FIRST_BYTE_SECONDS = 900
# After a terminal event or `[DONE]` nothing more is owed, so only the end of the body is awaited.
CLOSING_SECONDS = 5


class Pace:
    def __init__(self, settings: UpstreamSettings, streamed: bool) -> None:
        self.started_at = self._heard_at = self._progress_at = monotonic()
        self.first_content: float | None = None
        self.longest_gap: float | None = None
        self.missed: str | None = None
        self._settings = settings
        self._first_byte: float | None = settings.first_byte_timeout or max(
            settings.idle_timeout, 0 if streamed else UNSTREAMED_FIRST_BYTE_SECONDS
        )
        self._trailing: float | None = None
        self._client_since: float | None = None
        self._timer: asyncio.TimerHandle | None = None
        # No deadline is shorter, so a timer this frequent is never late for a new one.
        self._period = min(
            CLOSING_SECONDS,
            self._first_byte,
            settings.idle_timeout,
            settings.trailing_timeout,
            settings.client_timeout,
        )

    def watch(self, scope: asyncio.Timeout) -> None:
        """Make `scope` expire when a deadline is missed."""
        name, due = self._next_deadline()
        left = due - monotonic()
        if left <= 0:
            self.missed = name
            scope.reschedule(0)
        else:
            loop = asyncio.get_running_loop()
            self._timer = loop.call_later(min(left, self._period), self.watch, scope)

    def stop(self) -> None:
        if self._timer is not None:
            self._timer.cancel()

    def head_came(self) -> None:
        self._first_byte = self._client_since = None
        self._heard_at = self._progress_at = monotonic()

    def bytes_came(self) -> None:
        self._heard_at = monotonic()

    def event_came(self, is_content: bool) -> None:
        """For any event but a ping."""
        now = self._heard_at
        if self.longest_gap is not None:
            if now - self._progress_at > self.longest_gap:
                self.longest_gap = now - self._progress_at
        elif is_content:
            self.first_content, self.longest_gap = now - self.started_at, 0.0
        self._progress_at = now

    def last_word(self, had: bool, final: bool) -> None:
        """Usage may still trail a last word, and in some dialects content can take it back."""
        patience = self._settings.trailing_timeout
        self._trailing = (min(patience, CLOSING_SECONDS) if final else patience) if had else None

    def wait_for_client(self) -> None:
        """Time spent on a slow client is not held against the upstream."""
        self._client_since = monotonic()

    def wait_for_upstream(self) -> None:
        if self._client_since is not None:
            self._heard_at = now = monotonic()
            self._progress_at += now - self._client_since
            self._client_since = None

    def _next_deadline(self) -> tuple[str, float]:
        settings = self._settings
        if self._client_since is not None:
            return "client_timeout", self._client_since + settings.client_timeout
        if self._first_byte is not None:
            return "first_byte_timeout", self._heard_at + self._first_byte
        idle = self._heard_at + settings.idle_timeout
        if self._trailing is not None:
            patience = min(self._trailing, settings.idle_timeout)
            return "trailing_timeout", self._progress_at + patience
        return "idle_timeout", idle
