"""The prices in the list that comes with `genai-prices`.

The harness reads the list, and is imported late: the workers' parent has no need of it.
"""

from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from genai_prices.types import Provider

NO_LIST = "none"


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


def provider_names() -> list[str]:
    from lastword_harness.models import catalogue

    return [each.id for each in catalogue.listed_providers()]


def provider_called(name: str) -> "Provider | None":
    from lastword_harness.models import catalogue

    return catalogue.provider_called(name)


def provider_at(url: str) -> "Provider | None":
    from lastword_harness.models import catalogue

    return catalogue.provider_at(url)


def listed_tiers(provider: "Provider", model: str, moment: float) -> Tiers:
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
