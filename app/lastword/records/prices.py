"""What tokens cost at one upstream. It is for the sinks' threads, never for the event loop."""

import logging
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING

from lastword.records.labels import without_account
from lastword.settings import UpstreamSettings, price_list
from lastword.settings.price_list import Rates, Tiers
from lastword_auditor.wire import Tokens

if TYPE_CHECKING:
    from genai_prices.types import Provider

MAX_REMEMBERED = 1000  # models
PERIOD_SECONDS = 900  # some prices depend on the date, or on the time of day
logger = logging.getLogger(__name__)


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
                if provider and (tiers := price_list.listed_tiers(provider, name, moment)):
                    return tiers
        except Exception as error:  # a newer list must not cost us the records
            logger.error("the price list failed: %s", type(error).__name__)
        return ()

    @cached_property
    def _provider(self) -> "Provider | None":
        """Never guessed from a model's name: the same model has another price on one's own GPU."""
        if (name := self._settings.price_list) is None:
            by_url = price_list.provider_at(self._settings.base_url)
            return by_url or price_list.provider_called(self._upstream)
        return None if name == price_list.NO_LIST else price_list.provider_called(name)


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
    return round(total / 1e6 + rates.request, 12)
