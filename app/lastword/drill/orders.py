"""What the drill does to a request: its headers decide, then its model name, then the flags."""

import random
import re
from collections import OrderedDict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import count
from typing import Any

from lastword.drill.faults import CONNECTION_FAULTS, Fault

HEADER_PREFIX = "x-drill-"
FAULTY_MODEL = re.compile(r"fault-(?P<fault>.*?)(-(?P<after>\d+))?")
MAX_WORDS = 200_000
MAX_LEADING_WORDS = 10_000
MAX_SECONDS = 86_400
MAX_COUNT = 1_000_000
MAX_REMEMBERED_IDS = 100_000


class BadRequest(ValueError):
    """The drill can't do what was asked. The message says why."""


@dataclass(frozen=True, slots=True)
class Order:
    fault: Fault = Fault.NONE
    after: int | None = None
    words: int = 24
    pause: float = 0.0
    retry_after: int = 1
    reasoning: int = 0  # words
    preamble: int = 0  # words, before a call
    retry: str = "same"
    prefix: str = "restart"
    attempt: int = 1
    start: int = 0  # the events that a client who reconnects has already
    # With no `after`: how far along the way to the last word the fault strikes, below 1.
    share: float = 0.5

    def events_before_fault(self, before_last_word: int) -> int:
        start = min(self.start, before_last_word) if self.fault in CONNECTION_FAULTS else 0
        left = before_last_word - start
        return start + (
            int(self.share * (left + 1)) if self.after is None else min(self.after, left)
        )


def read_fault(text: str) -> Fault:
    try:
        return Fault(text)
    except ValueError:
        raise BadRequest(f"expected one of {', '.join(Fault)}; got {text[:80]!r}") from None


def number_reader(kind: type[float], low: int, high: int) -> Callable[[str], float]:
    def read(text: str) -> float:
        try:
            if low <= (value := kind(text)) <= high:
                return value
        except ValueError:
            pass
        noun = "a whole number" if kind is int else "a number"
        raise BadRequest(f"expected {noun} from {low} to {high}; got {text[:80]!r}")

    return read


def _one_of(*names: str) -> Callable[[str], str]:
    def read(text: str) -> str:
        if text not in names:
            raise BadRequest(f"expected one of {', '.join(names)}; got {text[:80]!r}")
        return text

    return read


READERS: dict[str, Callable[[str], Any]] = {
    "fault": read_fault,
    "after": number_reader(int, 0, MAX_COUNT),
    "words": number_reader(int, 1, MAX_WORDS),
    "pause": number_reader(float, 0, MAX_SECONDS),
    "retry-after": number_reader(int, 0, MAX_SECONDS),
    "reasoning": number_reader(int, 0, MAX_LEADING_WORDS),
    "preamble": number_reader(int, 0, MAX_LEADING_WORDS),
    "retry": _one_of("same", "different"),
    "prefix": _one_of("restart", "continue", "pretend"),
    "attempts": number_reader(int, 0, MAX_COUNT),
    "id": str,
}


class Orders:
    """Gives each request its order.

    A request that names no fault gets one of `faults`: always, or with a `rate` by chance and at
    a random point.
    """

    def __init__(
        self,
        default: Order,
        faults: Sequence[Fault] = (),
        rate: float | None = None,
        seed: int = 0,
    ) -> None:
        self._default = default
        self._faults = faults
        self._rate = rate
        self._random = random.Random(seed)
        self._attempts: OrderedDict[int, int] = OrderedDict()
        self._requests = count(1)

    def take(self, headers: Mapping[str, str], model: str) -> Order:
        wishes = _model_wishes(model) | _header_wishes(headers)
        key, faulty_attempts = wishes.pop("id", None), wishes.pop("attempts", None)
        if key is not None:
            wishes["attempt"] = self._count_attempt(key)
            if faulty_attempts is not None and wishes["attempt"] > faulty_attempts:
                wishes["fault"] = Fault.NONE
        elif faulty_attempts is not None:
            raise BadRequest("x-drill-attempts needs x-drill-id, to recognise a retry")
        elif self._rate is not None:  # any request may be a retry
            wishes["attempt"] = next(self._requests)
        return replace(self._default if "fault" in wishes else self._draw(), **wishes)

    def _draw(self) -> Order:
        if not self._faults:
            return self._default
        order = replace(self._default, fault=self._random.choice(self._faults))
        if self._rate is None:
            return order
        if self._random.random() >= self._rate:
            return self._default
        return replace(order, share=self._random.random())

    def _count_attempt(self, key: str) -> int:
        # A hash, so that long ids cost no more memory than short ones.
        digest = hash(key)
        attempt = self._attempts[digest] = self._attempts.pop(digest, 0) + 1
        if len(self._attempts) > MAX_REMEMBERED_IDS:
            self._attempts.popitem(last=False)
        return attempt


def _model_wishes(model: str) -> dict[str, Any]:
    match = FAULTY_MODEL.fullmatch(model)
    if match is None:
        return {}
    return {
        name: _read(name, text, "the model name")
        for name, text in match.groupdict().items()
        if text is not None
    }


def _header_wishes(headers: Mapping[str, str]) -> dict[str, Any]:
    wishes = {}
    for header, text in headers.items():
        if header.startswith(HEADER_PREFIX):
            name = header.removeprefix(HEADER_PREFIX)
            if name not in READERS:
                known = ", ".join(HEADER_PREFIX + name for name in READERS)
                raise BadRequest(f"{header[:80]} is none of the drill's headers: {known}")
            wishes[name.replace("-", "_")] = _read(name, text, header)
    return wishes


def _read(name: str, text: str, source: str) -> Any:
    try:
        return READERS[name](text)
    except BadRequest as mistake:
        raise BadRequest(f"{source}: {mistake}") from None
