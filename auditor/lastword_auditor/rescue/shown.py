"""What a reader has of a reply that broke. It is read only then, so a sound reply pays nothing."""

from typing import Any

from lastword_auditor.attempts.billing import BYTES_PER_TOKEN
from lastword_auditor.audit import Judged
from lastword_auditor.dialects.base import CALL, PING
from lastword_auditor.rescue.seams.base import (
    SIGNED,
    Json,
    Part,
    Path,
    Role,
    Seam,
    event_in,
    places_at,
)
from lastword_auditor.values import size_of

WORDS = (Role.TEXT, Role.THOUGHT)


def digest(value: Any) -> int | None:
    """Decoded values would take many times the memory of their bytes."""
    return None if value is None else hash(repr(value))


class Shown:
    def __init__(self, seam: Seam) -> None:
        self.seam = seam
        self.roles: set[Role] = set()
        self.has_call = False
        self.identity: dict[Path, Any] = {}  # the reply's id, as the reader knows it
        self.sequence = -1  # the last event's number
        self.cursor: Any = None  # the last event's mark
        self.cursors: set[str] = set()
        self._parts: list[Part] = []  # the value of one with words is a list of them

    def take(self, events: list[Judged]) -> None:
        for kind, _, data in events:
            self.has_call = self.has_call or kind is CALL
            if (event := event_in(data)) is None:
                self._take_event({}, [] if kind is PING else [SIGNED])
            else:  # a ping can have a number
                self._take_event(event, [] if kind is PING else self.seam.parts(event))

    @property
    def parts(self) -> list[Part]:
        """With each run of words as one, since two attempts need not cut them alike."""
        return [p._replace(value="".join(p.value)) if p.role in WORDS else p for p in self._parts]

    @property
    def is_bound(self) -> bool:
        """No other attempt would have the same ids and signatures."""
        return self.has_call or SIGNED in self._parts

    @property
    def is_only_reasoning(self) -> bool:
        return self.roles == {Role.THOUGHT}

    @property
    def text(self) -> str | None:
        """If it is one text that is still open, and nothing else."""
        *frames, last = self._parts or [Part(Role.END)]
        is_plain = last.role is Role.TEXT and all(part.role is Role.FRAME for part in frames)
        return "".join(last.value) if is_plain else None

    def tokens_in(self, prefix: str) -> int:
        """An estimate, which is exact where each event has one token."""
        deltas, size, count, length = self._parts[-1].value, size_of(prefix), 0, 0
        while length < len(prefix):
            length += len(deltas[count])
            count += 1
        return count if size <= 2 * BYTES_PER_TOKEN * count else size // BYTES_PER_TOKEN

    def _take_event(self, event: Json, parts: list[Part]) -> None:
        seam = self.seam
        for path in seam.reply_id:
            for holder, key in places_at(event, path):
                self.identity[path] = self.identity.get(path) or holder[key]
        if type(number := event.get(seam.sequence)) is int:
            self.sequence = number
        if seam.cursor and ((mark := event.get(seam.cursor[0])) is not None or parts):
            self.cursor = mark
            self.cursors.add(str(mark))
        for part in parts:
            self.roles.add(part.role)
            if part.role not in WORDS:
                self._parts.append(part._replace(value=digest(part.value)))
            elif self._parts and self._parts[-1][::2] == part[::2]:  # the same role and unit
                self._parts[-1].value.append(part.value)
            else:
                self._parts.append(Part(part.role, [part.value], part.unit))
