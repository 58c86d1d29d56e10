"""A batch of records as counts for each minute and each hour, under a bounded set of names."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

from lastword.records.labels import OTHER
from lastword.records.record import Record
from lastword.records.stream_log.tables import UNAUDITED
from lastword.settings.schema import UNMENDED_MODES
from lastword_auditor.wire import ANSWERS, Blame

MINUTE, HOUR, DAY = 60, 3600, 86_400
MAX_FAILING_MODELS = 100  # in an hour, that no upstream has answered for
MAX_CALLER_NAMES = 1000  # in an hour: combinations of upstream, model and caller


class Tallied(NamedTuple):
    rows: list[tuple[Any, ...]]
    callers_rows: list[tuple[Any, ...]]
    as_other: set[str]  # the ids of those whose model has no row of its own


class _Hourly:
    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._hour = 0
        self._names: set[Hashable] = set()

    def admits(self, name: Hashable, moment: int) -> bool:
        if moment // HOUR > self._hour:
            self._hour, self._names = moment // HOUR, set()
        if len(self._names) < self._limit:
            self._names.add(name)
        return name in self._names


class Tallier:
    def __init__(self, known_model: Callable[[str, str | None], str]) -> None:
        self._known_model = known_model
        self._failing = _Hourly(MAX_FAILING_MODELS)
        self._callers = _Hourly(MAX_CALLER_NAMES)

    def tally(self, batch: Sequence[Record]) -> Tallied:
        """By when each ended, since a long reply's start is far down the chart by then."""
        shares: dict[tuple[Any, ...], list[tuple[float, ...]]] = defaultdict(list)
        callers_shares: dict[tuple[Any, ...], list[tuple[float, ...]]] = defaultdict(list)
        as_other = set()
        for record in batch:
            if (outcome := outcome_of(record)) is None or (upstream := record.upstream) is None:
                continue
            minute = int(record.time.timestamp() + record.duration_seconds) // MINUTE * MINUTE
            if (model := self._model_of(record, upstream, minute)) == OTHER:
                as_other.add(record.id)
            caller = without_nul(record.caller)
            if caller and not self._callers.admits((upstream, model, caller), minute):
                caller = OTHER
            share = _share(record)
            for span in (MINUTE, HOUR):
                key = (span, minute // span * span, upstream, model, outcome)
                shares[key].append(share)
                if caller:
                    callers_shares[*key, caller].append(share)
        return Tallied(_added_up(shares), _added_up(callers_shares), as_other)

    def _model_of(self, record: Record, upstream: str, moment: int) -> str | None:
        """A name that only ever fails gets a row too, unless that may be a mistake in the name."""
        if (model := self._known_model(upstream, record.model)) != OTHER:
            return without_nul(model)
        is_trouble = record.model and record.blame not in (Blame.NOBODY, Blame.CALLER)
        is_admitted = is_trouble and self._failing.admits((upstream, record.model), moment)
        return without_nul(record.model) if is_admitted else OTHER


def outcome_of(record: Record) -> str | None:
    return UNAUDITED if record.unaudited else record.outcome and record.outcome.value


def without_nul(value: str | None) -> str | None:
    return value and value.replace("\0", "\ufffd")  # PostgreSQL has no NUL


def _added_up(shares: dict[tuple[Any, ...], list[tuple[float, ...]]]) -> list[tuple[Any, ...]]:
    """In one order, or two replicas could each wait for a row that the other holds."""
    return sorted((*key, *map(sum, zip(*all, strict=True))) for key, all in shares.items())


def _share(record: Record) -> tuple[float, ...]:
    """What it adds to each of `SUMS`."""
    summary = record.summary
    others = [a for a in summary.attempts if a is not summary.delivered] if summary.rescue else ()
    return (
        1,
        summary.rescued,
        record.silent_failures,
        summary.left_in_silence,
        summary.unpriced,
        summary.cost_dollars or 0.0,
        sum([a.cost_dollars or 0.0 for a in summary.attempts if a.estimated], 0.0),
        sum([a.cost_dollars or 0.0 for a in others], 0.0),
        record.outcome not in ANSWERS and record.blame is Blame.CALLER,
        record.is_lost and record.mode in UNMENDED_MODES,
        record.rescuable,
    )
