"""The verdict on one reply. It is immutable and holds none of the reply's content."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum
from functools import lru_cache
from typing import Any, Literal

import msgspec


class Outcome(StrEnum):
    """How a reply ended."""

    COMPLETED = "completed"
    TOOL_USE = "tool_use"
    PAUSED = "paused"
    INCOMPLETE = "incomplete"
    REFUSAL = "refusal"
    ERROR = "error"
    CANCELLED = "cancelled"
    TIMEOUT = "timeout"
    TRANSPORT_CLOSED = "transport_closed"
    INVALID = "invalid"


class FinishCause(StrEnum):
    """Why the reading stopped."""

    ITERATOR_END = "iterator_end"
    CANCELLED = "cancelled"
    TIMEOUT = "timeout"
    TRANSPORT_ERROR = "transport_error"


SUCCESSES = frozenset({Outcome.COMPLETED, Outcome.TOOL_USE, Outcome.PAUSED})
# The provider's own honest words. With any other outcome, something went wrong on the way.
ANSWERS = SUCCESSES | {Outcome.INCOMPLETE, Outcome.REFUSAL}

# Where several outcomes fit, the first of these wins.
_PRECEDENCE = (
    Outcome.ERROR,
    Outcome.CANCELLED,
    Outcome.TIMEOUT,
    Outcome.TRANSPORT_CLOSED,
    Outcome.REFUSAL,
    Outcome.INCOMPLETE,
    Outcome.INVALID,
    Outcome.PAUSED,
    Outcome.TOOL_USE,
    Outcome.COMPLETED,
)


@lru_cache(1000)
def worst(*outcomes: Outcome) -> Outcome:
    return min(outcomes, key=_PRECEDENCE.index)


@dataclass(frozen=True, slots=True)
class Diagnostic:
    """One oddity. `index` counts events from 0, and is None for a finding about the whole reply."""

    severity: Literal["error", "warning"]
    code: str
    index: int | None
    event_type: str | None
    details: str


@dataclass(frozen=True, slots=True)
class Usage:
    """Token counts as the provider gave them. None is a count that it did not give."""

    input_tokens: int | None = None
    output_tokens: int | None = None
    cache_read_tokens: int | None = None
    cache_write_tokens: int | None = None
    reasoning_tokens: int | None = None


@dataclass(frozen=True, slots=True)
class Tokens:
    """Token counts that mean the same in every dialect. `input` and `output` are the whole bill."""

    input: int = 0
    output: int = 0
    cache_read: int = 0  # a part of `input`
    cache_write: int = 0  # another part of `input`
    cache_write_1h: int = 0  # the part of `cache_write` that is kept for an hour, and costs more
    reasoning: int = 0  # a part of `output`

    def __add__(self, other: "Tokens") -> "Tokens":
        return Tokens(*(getattr(self, name) + getattr(other, name) for name in self.__slots__))


class EventCounts(dict[str, int]):
    """A read-only dict. Unlike a mapping proxy it can be hashed, copied and pickled."""

    def _refuse(self, *args: Any, **kwargs: Any) -> Any:
        raise TypeError("a report is immutable")

    __setitem__ = __delitem__ = __ior__ = clear = pop = popitem = setdefault = update = _refuse

    def __hash__(self) -> int:  # type: ignore[override]
        return hash(frozenset(self.items()))

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (dict(self),)


@dataclass(frozen=True, slots=True, kw_only=True)
class Report:
    dialect: str
    outcome: Outcome
    successful: bool
    protocol_complete: bool
    stop_reason: str | None
    terminal_event: str | None
    finish_cause: FinishCause
    event_count: int
    event_types: Mapping[str, int]
    diagnostics: tuple[Diagnostic, ...]
    dropped_diagnostics: int
    model: str | None
    usage: Usage | None
    error_type: str | None
    tokens: Tokens | None

    def to_dict(self) -> dict[str, Any]:
        """The report as plain JSON data."""
        plain: dict[str, Any] = msgspec.json.decode(msgspec.json.encode(self))
        return plain
