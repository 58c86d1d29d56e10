"""What bounds a turn."""

import math
from dataclasses import dataclass, fields

from lastword_harness.errors import HarnessError

_MAY_BE_ZERO = ("retries", "retry_backoff", "max_corrections", "max_pauses", "max_depth")


@dataclass(frozen=True, slots=True, kw_only=True)
class Limits:
    max_tool_rounds: int = 8
    max_turn_tokens: int | None = None  # read and written, over all rounds
    context_tokens: int | None = None  # what the model is sent, by estimate. None: what it takes
    tool_timeout: float = 60
    max_tool_output: int = 100_000  # characters
    retries: int = 2  # for each round that breaks in transit
    retry_backoff: float = 0.5
    max_corrections: int = 2  # of a typed result
    max_pauses: int = 10  # continuations of a `paused` reply
    max_reply_values: int = 100_000  # JSON values in one reply's calls, with their arguments
    input_check_timeout: float = 2  # to check one call against its schema
    max_tool_file_bytes: int = 20 << 20  # of the files in one result
    max_depth: int = 3  # of agents below this one
    max_delegations: int = 50  # in a turn, at all depths together

    def __post_init__(self) -> None:
        for field in fields(self):
            value = getattr(self, field.name)
            if value is None and field.default is None:
                continue
            kinds = (int, float) if field.type is float else (int,)
            least = "0 or more" if field.name in _MAY_BE_ZERO else "above 0"
            fits = type(value) in kinds and math.isfinite(value) and value >= 0
            if not fits or (value == 0 and field.name not in _MAY_BE_ZERO):
                kind = "a number" if field.type is float else "a whole number"
                raise HarnessError(f"{field.name} must be {kind}, {least}, not {value!r}")
