"""List prices, from the table that genai-prices bundles."""

from functools import lru_cache

from ci_evals.model.usage import Usage
from ci_evals.model.variant import Caller, Provider


def list_cost(
    provider: Provider, model: str, usage: Usage, hour_long_writes: int = 0
) -> float | None:
    """The cost of one request in dollars, or None if the model has no list price.

    Requests are priced one by one, since a long prompt can move a whole one into a dearer tier.
    """
    listed = _listed_as(provider, model)
    return _cost(*listed, usage, hour_long_writes) if listed else None


def is_priced(caller: Caller, model: str | None = None) -> bool:
    """Whether the cost of `model`, or else of the caller's own model, can be worked out."""
    return bool(caller.pricing or _listed_as(caller.provider, model or caller.model))


def _listed_as(provider: Provider, model: str) -> tuple[str, str] | None:
    """The vendor and the name under which the price list has the model."""
    names = []
    if provider.price_list == "own":
        names = [(provider.name, model)]
    elif provider.price_list == "vendors":
        vendor, _, name = model.partition("/")
        names = [(vendor, name), (vendor, name.replace(".", "-"))]
    return next((each for each in names if _is_listed(*each)), None)


@lru_cache
def _is_listed(vendor: str, model: str) -> bool:
    return _cost(vendor, model, Usage(input=1, output=1), 0) is not None


def _cost(vendor: str, model: str, usage: Usage, hour_long_writes: int) -> float | None:
    import genai_prices  # Slow to load, and most commands price nothing.

    tokens = genai_prices.Usage(
        input_tokens=usage.all_input,
        cache_read_tokens=usage.cache_read,
        cache_write_tokens=usage.cache_write,
        cache_write_1h_tokens=min(hour_long_writes, usage.cache_write),
        output_tokens=usage.output,
    )
    try:
        return float(genai_prices.calc_price(tokens, model, provider_id=vendor).total_price)
    except (LookupError, ValueError):
        return None
