"""Which fallback holds the state that a conversation has come to depend on."""

from collections import OrderedDict
from collections.abc import Iterable
from time import monotonic

from lastword.settings.fields import Target

MAX_REMEMBERED = 50_000
IDLE_SECONDS = 3600  # with no use, all is forgotten, so that requests need not be searched


class Holders:
    """One worker's memory. Any other conversation is found by its first upstream's refusal."""

    def __init__(self) -> None:
        self._targets: OrderedDict[int, Target] = OrderedDict()
        self._used_at = 0.0

    @property
    def is_empty(self) -> bool:
        if self._targets and monotonic() - self._used_at > IDLE_SECONDS:
            self._targets.clear()
        return not self._targets

    def note(self, referents: Iterable[bytes], target: Target) -> None:
        for referent in referents:
            self._targets[hash(referent)] = target
            self._used_at = monotonic()
        while len(self._targets) > MAX_REMEMBERED:
            self._targets.popitem(last=False)

    def holder_of(self, references: Iterable[bytes]) -> Target | None:
        return next(filter(None, (self._targets.get(hash(each)) for each in references)), None)
