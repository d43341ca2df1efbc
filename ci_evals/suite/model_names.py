"""Model names as other tools write them, and what they are called here."""

import re
from urllib.parse import parse_qsl

from ci_evals.model.variant import Variant, is_alias

_VENDORS = {"claude": "anthropic", "gpt": "openai", "gemini": "google", "composer": "cursor"}


def vendor_of(model: str) -> str | None:
    """The built-in provider that a model's bare name points to."""
    return "openai" if re.match(r"o\d", model) else _VENDORS.get(model.partition("-")[0])


def split_effort(model: str) -> tuple[str, str | None]:
    """A model's name, and the effort that agent-eval writes after it as a query."""
    name, _, query = model.partition("?")
    return name, dict(parse_qsl(query)).get("reasoningEffort")


def pasted_model_problem(listed: str, *, has_provider: bool) -> str | None:
    """What is wrong with an entry of `models` and how to fix it, as the rest of a sentence."""
    name, effort = split_effort(listed)
    if name != listed:
        more = f', and add effort = "{effort}"' if effort else ""
        return f'whose options can\'t go in its name. Write "{name}"{more}.'
    if has_provider:
        return None
    if is_alias(name):
        return "which is an alias that moves. Name the model in full, as provider/model."
    example = f"{vendor_of(name) or 'anthropic'}/{name}"
    return f'which names no provider. Write it as provider/model, such as "{example}".'


def pasted_model_notice(variant: Variant) -> str | None:
    """A warning about a gateway's spelling of a model in an experiment that calls its maker."""
    model = variant.model or ""
    if not (variant.provider and variant.provider.vendor == "anthropic" and "." in model):
        return None
    return (
        f"{variant.origin('model')}: Anthropic calls `{model}` `{model.replace('.', '-')}`. "
        'Write that, or for Vercel\'s AI Gateway add provider = "vercel".'
    )
