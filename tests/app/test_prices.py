"""Our arithmetic on the price list, against the list's own."""

from datetime import UTC, datetime

import pytest
from genai_prices import Usage
from genai_prices.data import providers

from lastword.records.prices import Prices
from lastword.settings import UpstreamSettings
from lastword_auditor import Tokens

NOON = datetime(2026, 12, 24, 12, tzinfo=UTC)


def prices(name="mine", base_url="http://localhost", **settings):
    return Prices(name, UpstreamSettings(base_url=base_url, **settings))


@pytest.mark.slow
@pytest.mark.parametrize(("input", "hour"), [(10_000, 12), (200_000, 20), (600_000, 12)])
def test_every_listed_model_costs_what_the_library_says(input, hour):
    moment, compared = NOON.replace(hour=hour), 0
    tokens = Tokens(input, 1000, 4000, 3000, 1000, 600)
    usage = Usage(
        **{f"{name}_tokens": getattr(tokens, name) for name in Tokens.__slots__[:-1]},
        output_reasoning_tokens=600,
    )
    for provider in providers:
        ours = prices(price_list=provider.id)
        for name in (model.id for model in provider.models):
            if (dollars := ours.dollars(tokens, name, None, moment.timestamp())) is not None:
                model = provider.find_model(name, all_providers=providers)
                theirs = model.calc_price(usage, provider, genai_request_timestamp=moment)
                assert dollars == pytest.approx(float(theirs.total_price)), (provider.id, name)
                compared += 1
    assert compared > 1500


@pytest.mark.parametrize(
    ("upstream", "is_priced"),
    [
        ({"base_url": "https://shop.openai.azure.com/openai/v1"}, True),
        ({"name": "openai"}, True),
        ({"price_list": "OpenAI"}, True),
        ({"name": "openai", "price_list": "none"}, False),
        ({"name": "openai", "base_url": "https://api.deepseek.com"}, False),
        ({"name": "like-openai"}, False),
    ],
)
def test_whose_list_an_upstream_has(upstream, is_priced):
    dollars = prices(**upstream).dollars(Tokens(1000), "gpt-5", None, NOON.timestamp())
    assert bool(dollars) == is_priced


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"price_list": "opnai"}, "expected one of none, anthropic"),
        ({"prices": {"m": {"input": 1}}}, "output"),
        ({"prices": {"m": {"input": -1, "output": 1}}}, "greater than or equal to 0"),
        ({"prices": {"m": {"input": "nan", "output": 1}}}, "input"),
    ],
)
def test_a_mistake_is_refused(settings, words):
    with pytest.raises(ValueError, match=words):
        prices(**settings)
