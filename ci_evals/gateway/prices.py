"""List prices, from genai-prices' bundled table."""

from functools import lru_cache

from ci_evals.model.usage import Usage
from ci_evals.model.variant import Variant

_LISTED_PROVIDERS = ("anthropic", "openai", "google", "cursor")


def list_cost(provider: str, model: str, usage: Usage, hour_long_writes: int = 0) -> float | None:
    """The cost of one request: a long prompt can move a whole request into a dearer tier."""
    names = [model]
    if provider == "vercel":
        provider, _, name = model.partition("/")
        names = [name, name.replace(".", "-")]
    elif provider not in _LISTED_PROVIDERS:
        # A server of the user's own may call a model anything, and charge anything for it.
        return None
    import genai_prices  # Slow to load, and most commands price nothing.

    tokens = genai_prices.Usage(
        input_tokens=usage.all_input,
        cache_read_tokens=usage.cache_read,
        cache_write_tokens=usage.cache_write,
        cache_write_1h_tokens=min(hour_long_writes, usage.cache_write),
        output_tokens=usage.output,
    )
    for name in names:
        try:
            price = genai_prices.calc_price(tokens, name, provider_id=provider)
        except (LookupError, ValueError):
            continue
        return float(price.total_price)
    return None


def is_priced(variant: Variant, model: str | None = None) -> bool:
    model = model or variant.model
    if variant.pricing or not variant.provider or not model:
        return True
    return _is_listed(variant.provider.name, model)


@lru_cache
def _is_listed(provider: str, model: str) -> bool:
    return list_cost(provider, model, Usage(input=1, output=1)) is not None
