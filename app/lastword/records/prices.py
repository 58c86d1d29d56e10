"""What tokens cost at one upstream. It is for the sinks' threads, never for the event loop.

The harness reads the list of `genai-prices`. It is imported late, to spare the workers' parent.
"""

import logging
from datetime import UTC, datetime
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING, Any, NamedTuple

from lastword.records.labels import without_account
from lastword.settings import UpstreamSettings
from lastword.settings.fields import NO_LIST
from lastword_auditor.wire import Tokens

if TYPE_CHECKING:
    from genai_prices.types import Provider

MAX_REMEMBERED = 1000  # models
PERIOD_SECONDS = 900  # some prices depend on the date, or on the time of day
logger = logging.getLogger(__name__)


class Rates(NamedTuple):
    """Dollars for a million tokens, and for one request."""

    input: float
    output: float
    cache_read: float | None = None
    cache_write: float | None = None
    cache_write_1h: float | None = None
    reasoning: float | None = None
    request: float = 0


# Each holds for a prompt of more tokens than its number. The highest comes first.
Tiers = tuple[tuple[int, Rates], ...]

_KEYS = ("input", "output", "cache_read", "cache_write", "cache_write_1h", "output_reasoning")


class Prices:
    def __init__(self, upstream: str, settings: UpstreamSettings) -> None:
        self._upstream = upstream
        self._settings = settings
        self._tiers = lru_cache(MAX_REMEMBERED)(self._look_up)

    def dollars(
        self, tokens: Tokens, asked: str | None, served: str | None, moment: float
    ) -> float | None:
        """None if the model has no price, neither by the request's name nor by the reply's."""
        for start, rates in self._tiers(asked, served, moment // PERIOD_SECONDS):
            if tokens.input > start:
                return _dollars(tokens, rates)
        return None

    def _look_up(self, asked: str | None, served: str | None, period: float) -> Tiers:
        spellings = (each for name in (asked, served) for each in (name, without_account(name)))
        names = dict.fromkeys(filter(None, spellings))
        if own := next(filter(None, map(self._settings.price, names)), None):
            return ((-1, Rates(**own.model_dump())),)
        try:
            for name in names:
                provider, moment = self._provider, period * PERIOD_SECONDS
                if provider and (tiers := _listed_tiers(provider, name, moment)):
                    return tiers
        except Exception as error:  # a newer list must not cost us the records
            logger.error("the price list failed: %s", type(error).__name__)
        return ()

    @cached_property
    def _provider(self) -> "Provider | None":
        """Never guessed from a model's name: the same model has another price on one's own GPU."""
        from lastword_harness.models.catalogue import provider_at, provider_called

        if (name := self._settings.price_list) is None:
            return provider_at(self._settings.base_url) or provider_called(self._upstream)
        return None if name == NO_LIST else provider_called(name)


def _listed_tiers(provider: "Provider", model: str, moment: float) -> Tiers:
    """Empty for a model that has no price for tokens.

    The library's own `calc_price` takes 260 µs a call, and remembers every name without bound.
    """
    from lastword_harness.models import catalogue

    found = catalogue.listed_model(provider, model)
    if found is None:
        return ()
    listed = found.get_prices(datetime.fromtimestamp(moment, UTC))
    prices = [getattr(listed, f"{key}_mtok") for key in _KEYS]
    if prices[0] is None or prices[1] is None:
        return ()
    request = _rate(listed.requests_kcount or 0, 0) / 1000
    starts = {tier.start for price in prices for tier in getattr(price, "tiers", ())}
    return tuple(
        (start, Rates._make([*(_rate(price, start) for price in prices), request]))
        for start in sorted({-1, *starts}, reverse=True)
    )


def _rate(price: Any, start: int) -> Any:
    if hasattr(price, "tiers"):
        price = next((t.price for t in reversed(price.tiers) if t.start <= start), price.base)
    return None if price is None else float(price)


def _dollars(tokens: Tokens, rates: Rates) -> float:
    """A part with no rate of its own costs what its whole does."""
    write = rates.input if rates.cache_write is None else rates.cache_write
    total = tokens.input * rates.input + tokens.output * rates.output
    total += tokens.cache_write * (write - rates.input)
    if rates.cache_write_1h is not None:
        total += tokens.cache_write_1h * (rates.cache_write_1h - write)
    if rates.cache_read is not None:
        total += tokens.cache_read * (rates.cache_read - rates.input)
    if rates.reasoning is not None:
        total += tokens.reasoning * (rates.reasoning - rates.output)
    return round(total * 1e6 + rates.request * 1e12) / 1e12
