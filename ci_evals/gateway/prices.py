"""List prices: the user's own, or else from the table that genai-prices bundles."""

from collections.abc import Mapping
from functools import lru_cache
from typing import TYPE_CHECKING, NamedTuple

from ci_evals.model.usage import Usage
from ci_evals.model.variant import Caller, Provider, as_sent, is_alias

if TYPE_CHECKING:
    from genai_prices.types import PriceCalculation

# Gateways' names for the makers that the price list calls otherwise.
_VENDORS = {"xai": "x-ai", "zai": "zhipuai", "amazon": "aws"}


class BilledUsage(NamedTuple):
    """Tokens of one response that are billed at one model's rates."""

    usage: Usage
    model: str | None = None
    """None for the model that was asked for."""
    hour_long_writes: int = 0
    """The cache writes that Anthropic bills at a higher rate."""


def list_cost(
    provider: Provider, model: str, billed: BilledUsage, service: Mapping[str, str] | None = None
) -> float | None:
    """The cost of one request in dollars, or None if the model has no list price.

    Requests are priced one by one, since a long prompt moves a whole one to a higher price.
    `service` is what the response says of its tier and speed.
    """
    model = billed.model or model
    if pricing := provider.price_of(model):
        return pricing.cost(billed.usage)
    listed = _listed_as(provider, model)
    context = {**(service or {}), **({"speed": "fast"} if model.endswith("-fast") else {})}
    found = _calculate(listed[0], listed[1], billed, context) if listed else None
    return float(found.total_price) if found else None


def is_priced(caller: Caller, model: str | None = None) -> bool:
    """Whether the cost of `model`, or else of the caller's own model, can be worked out."""
    provider, name = caller.provider, model or caller.model
    # An alias such as `sonnet` is priced when the CLI has said what it stands for.
    unresolved = model is None and provider.vendor and is_alias(name)
    known = caller.pricing or provider.states_cost or provider.price_of(name) or unresolved
    return bool(known or _listed_as(provider, name))


def context_window(provider: Provider, model: str) -> int | None:
    """How many tokens a model can be shown, if the price list knows it under any provider."""
    owner, name = _listed_as(provider, model) or (None, provider.behind(model))
    found = _calculate(owner, name, BilledUsage(Usage()), {})
    return found.model.context_window if found else None


def _listed_as(provider: Provider, model: str) -> tuple[str, str] | None:
    """The provider and the name under which the price list has the model."""
    model, own = as_sent(model), provider.price_list
    vendor, _, name = provider.models.get(model, model).partition("/")
    names = [(own, name if model in provider.models else model)] if own and own != "vendors" else []
    if own == "vendors" or model in provider.models:
        spellings = (name, name.replace(".", "-"), f"{name}-preview")
        names += [(_VENDORS.get(vendor, vendor), each) for each in spellings]
        names.append(("openrouter", f"{vendor}/{name}"))
    return next((each for each in names if _is_listed(*each)), None)


@lru_cache
def _is_listed(provider: str, model: str) -> bool:
    return _calculate(provider, model, BilledUsage(Usage(input=1, output=1)), {}) is not None


def _calculate(
    provider: str | None, model: str, billed: BilledUsage, context: Mapping[str, str]
) -> "PriceCalculation | None":
    """The price list's calculation for these tokens, or None if it lacks the model."""
    import genai_prices  # Slow to load, and most commands price nothing.

    usage = billed.usage
    tokens = genai_prices.Usage(
        input_tokens=usage.all_input,
        cache_read_tokens=usage.cache_read,
        cache_write_tokens=usage.cache_write,
        cache_write_1h_tokens=min(billed.hour_long_writes, usage.cache_write),
        output_tokens=usage.output,
    )
    try:
        return genai_prices.calc_price(
            tokens, model, provider_id=provider, price_context=dict(context)
        )
    except (LookupError, ValueError):
        return None
