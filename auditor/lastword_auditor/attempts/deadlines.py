"""How a reply is paced, and which deadline comes next.

A timeout round each read would cost more than the audit. So a reader only notes times here, and one
timer asks now and then. Time spent on a slow client is never held against the upstream.
"""

import math
from dataclasses import dataclass
from functools import cached_property

from lastword_auditor.attempts.endings import Ending
from lastword_auditor.audit import Audit, Judged
from lastword_auditor.dialects.base import FILLER, OUTPUT, PING

# Anthropic works on a request for about an hour at most. All that time a model that thinks in
# private may send nothing but pings, and an unstreamed reply has no head.
LONGEST_WORK_SECONDS = 3900
# As long as the official SDKs wait for a byte, unless they are told otherwise.
IDLE_SECONDS = 600
# After a terminal event or `[DONE]` nothing more is owed, so only the end of the body is awaited.
CLOSING_SECONDS = 5
# An event that trickles in is progress too, once it is longer than any ping.
LONGEST_PING_BYTES = 1024


@dataclass(frozen=True, kw_only=True)
class Timeouts:
    """In seconds. None stands for a default, which `Deadlines` works out."""

    idle: float | None
    trailing: float
    first_byte: float | None = None
    progress: float | None = None
    client: float = math.inf

    @cached_property
    def shortest(self) -> float:
        """A timer this frequent is never late for a new deadline."""
        given = (self.idle, self.trailing, self.first_byte, self.progress, self.client)
        return min(CLOSING_SECONDS, *filter(None, given))


class Deadlines:
    """Every `now` is from one monotonic clock.

    `patience` is how long the client would wait for a byte with no proxy: infinite if it has not
    said. No default gives up sooner, while the model may still be at work.
    """

    def __init__(
        self,
        timeouts: Timeouts,
        streamed: bool,
        audit: Audit | None,
        now: float,
        patience: float = 0,
    ) -> None:
        self.started_at = self._heard_at = now
        self.listening_since: float | None = now  # None while the client is awaited
        self.first_content: float | None = None
        self.longest_gap: float | None = None
        self._gap = 0.0  # the wait since the last progress, up to the last bytes
        self._unframed = 0  # bytes since the last event
        self._timeouts = timeouts
        self._audit = audit
        self._idle = timeouts.idle or max(IDLE_SECONDS, min(patience, LONGEST_WORK_SECONDS))
        self._first_byte: float | None = timeouts.first_byte or max(
            self._idle, 0 if streamed else LONGEST_WORK_SECONDS
        )

    def wait_for_client(self, now: float) -> None:
        """Until `listening_since` is set again."""
        self._heard_at, self.listening_since = now, None

    def head_came(self, now: float) -> None:
        """The client is awaited from here."""
        self._first_byte = None
        self.wait_for_client(now)

    def chunk_came(self, chunk: bytes, events: list[Judged], now: float) -> None:
        """The client is awaited from here."""
        self._heard_at = now
        self._gap += now - (self.listening_since or now)
        self.listening_since = None
        for kind, _, _ in events:
            self._unframed = 0
            if kind is not PING and kind is not FILLER:
                if self.longest_gap is None:
                    self._look_for_content(kind in OUTPUT)
                elif self._gap > self.longest_gap:
                    self.longest_gap = self._gap
                self._gap = 0.0
        if not events and self._audit is not None and not chunk.isspace():
            self._note_part_of_event(self._audit, len(chunk))

    def stalled(self, now: float) -> None:
        """The stall itself was a gap."""
        if self.longest_gap is not None:
            self.longest_gap = max(self.longest_gap, self._silence(now))

    def client_left(self, now: float, threshold: float) -> bool:
        """Whether it left in a silence so long. That is a gap even before any content."""
        if is_long := self._silence(now) >= threshold:
            self.longest_gap = self.longest_gap or 0.0
        self.stalled(now)
        return is_long

    def next(self) -> tuple[Ending, float]:
        """The deadline that will be missed if nothing more happens, and when."""
        timeouts, audit, since = self._timeouts, self._audit, self.listening_since
        if since is None:
            return Ending.CLIENT_TIMEOUT, self._heard_at + timeouts.client
        if self._first_byte is not None:
            return Ending.FIRST_BYTE_TIMEOUT, since + self._first_byte
        idle, progress_at = since + self._idle, since - self._gap
        if audit is None:
            return Ending.IDLE_TIMEOUT, idle
        if (audit.claim is not None and not audit.is_provisional) or audit.saw_done:
            # Usage may still trail a last word, and in some dialects content can take it back.
            trailing = min(timeouts.trailing, self._idle)
            if audit.is_over or audit.saw_done:
                trailing = min(trailing, CLOSING_SECONDS)
            return Ending.TRAILING_TIMEOUT, progress_at + trailing
        progress = progress_at + (timeouts.progress or max(self._idle, LONGEST_WORK_SECONDS))
        if progress < idle:
            return Ending.PROGRESS_TIMEOUT, progress
        return Ending.IDLE_TIMEOUT, idle

    def _silence(self, now: float) -> float:
        return 0.0 if self.listening_since is None else self._gap + now - self.listening_since

    def _look_for_content(self, is_content: bool) -> None:
        if is_content or (self._audit is not None and self._audit.has_content):
            self.first_content, self.longest_gap = self._heard_at - self.started_at, 0.0

    def _note_part_of_event(self, audit: Audit, size: int) -> None:
        self._unframed = self._unframed + size if audit.in_event else 0
        if self._unframed > LONGEST_PING_BYTES or audit.blind:
            if self.longest_gap is not None:
                self.longest_gap = max(self.longest_gap, self._gap)
            self._gap = 0.0
