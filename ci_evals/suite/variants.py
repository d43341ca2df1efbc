"""From an experiment to its variants, with model names as other tools write them."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any
from urllib.parse import parse_qsl

from ci_evals.config.experiments import Experiment
from ci_evals.config.files import resolve_files
from ci_evals.config.secrets import JUDGE_KEY
from ci_evals.config.settings import CURRENT_JUDGE, SETTINGS_FILE, Settings
from ci_evals.config.skills import resolve_skills
from ci_evals.errors import UsageError, suggest
from ci_evals.model.listing import Tree
from ci_evals.model.plan import Selection
from ci_evals.model.variant import (
    Caller,
    Limits,
    Provider,
    Variant,
    is_alias,
    model_slug,
    pricing_advice,
)
from ci_evals.suite.selection import FIXTURE_SUFFIX, picks_variant

_VENDORS = {"claude": "anthropic", "gpt": "openai", "gemini": "google", "composer": "cursor"}


def load_variants(
    experiment: Experiment,
    settings: Settings,
    providers: Mapping[str, Provider],
    tree: Tree,
    extra_models: Sequence[str] = (),
) -> list[Variant]:
    """An experiment's variants: one for each model, or a single one if it has no model."""
    keys = experiment.keys
    assert keys.agent
    if keys.provider and not keys.models:
        raise UsageError(f"{experiment.sources[0]}: `provider` needs `models`. Add them.")
    models: list[str | None] = [*keys.models] or [None]
    same_names: dict[str, Any] = {
        name: tuple(value) if isinstance(value, list) else value
        for name, value in keys
        if name in Variant.__dataclass_fields__ and name not in ("files", "skills", "provider")
    }
    common = Variant(
        name=experiment.name,
        experiment=experiment.name,
        sources=experiment.sources,
        limits=Limits(keys.timeout, keys.max_turns),
        files=resolve_files(keys.files, tree, experiment.sources[0]),
        skills=resolve_skills(keys.skills, tree, experiment.sources[0]),
        timeout_stated="timeout" in keys.model_fields_set,
        judge=load_judge(settings, providers),
        world=keys.world(),
        **same_names,
    )
    variants = []
    for listed in models + [each for each in extra_models if each not in models]:
        where = f"{experiment.sources[0]}: `{'provider' if keys.provider else 'models'}`"
        where = where if listed in models or keys.provider else "--model"
        provider, model = (
            _provider_and_model(listed, keys.provider, where, providers) if listed else (None, None)
        )
        alone = listed is None or keys.models == [listed]
        variant = replace(
            common,
            name=experiment.name if alone else f"{experiment.name}--{model_slug(listed or '')}",
            limits=replace(common.limits, trial_usd=settings.budget.trial_usd if model else None),
            provider=provider,
            model=model,
            listed_model=listed,
            # Prices that were written for the listed models say nothing about another.
            pricing=(keys.pricing if listed in models else None)
            or (provider.price_of(model) if provider and model else None),
            label=keys.label if alone or not keys.label else f"{keys.label} ({model})",
            flags=frozenset(() if listed in models else ["model"]),
        )
        variants.append(variant)
    return variants


def load_judge(settings: Settings, providers: Mapping[str, Provider]) -> Caller:
    """The model that `[judge]` names, with the variables that may hold its key."""
    stated = settings.judge
    where = f"{SETTINGS_FILE}: `judge.{'provider' if stated.provider else 'model'}`"
    provider, model = _provider_and_model(stated.model, stated.provider, where, providers)
    keys = (JUDGE_KEY, *provider.key_variables) if provider.key_variables else ()
    return Caller(
        name="the judge",
        provider=replace(
            provider, key_variables=(stated.api_key_env,) if stated.api_key_env else keys
        ),
        model=model,
        listed_model=stated.model,
        pricing=stated.pricing or provider.price_of(model),
        model_key="judge.model",
        if_gone="" if stated.model == CURRENT_JUDGE else f'A current one is "{CURRENT_JUDGE}".',
        origin=SETTINGS_FILE,
        how_to_price=pricing_advice("judge.pricing"),
    )


def overridden(variants: list[Variant], selection: Selection) -> list[Variant]:
    """The variants with the command line's overrides applied."""
    flags = selection.model_dump(include={"runs", "temperature", "max_tokens"}, exclude_none=True)
    if selection.fixture:
        live = {each.experiment: each for each in variants if not each.archived}
        return [_fixture(each, selection.runs or 1) for each in live.values()]
    return [
        replace(each, **flags, flags=each.flags.union(flags))
        if flags and picks_variant(each, selection) and not each.archived
        else each
        for each in variants
    ]


def _fixture(of: Variant, runs: int) -> Variant:
    """The variant for --fixture: the experiment's setup and graders, with the agent `reference`."""
    kept = ("sources", "evals", "suites", "files", "image", "setup", "scripts", "judge", "world")
    return Variant(
        name=f"{of.experiment}{FIXTURE_SUFFIX}",
        experiment=f"{of.experiment}{FIXTURE_SUFFIX}",
        agent="reference",
        limits=Limits(of.limits.timeout),
        runs=runs,
        optional=True,
        **{name: getattr(of, name) for name in kept},
    )


def _provider_and_model(
    listed: str, stated: str | None, where: str, providers: Mapping[str, Provider]
) -> tuple[Provider, str]:
    name, _, model = (stated, "", listed) if stated else listed.partition("/")
    if problem := _pasted_model_problem(listed, has_provider=bool(model)):
        raise UsageError(f"{where} has `{listed}`, {problem}")
    if name not in providers:
        raise UsageError(
            f"{where} names the unknown provider `{name}`. {suggest(name, providers)} Others go "
            f"under [providers.{name}] in {SETTINGS_FILE}."
        )
    if lacks := providers[name].lacks:
        raise UsageError(lacks)
    if model.endswith(":online"):
        raise UsageError(
            f"{where} has `{listed}`, which would search the web from outside the sandbox. "
            "Drop `:online`."
        )
    return providers[name], model


def vendor_of(model: str) -> str | None:
    """The built-in provider that a model's bare name points to."""
    return "openai" if re.match(r"o\d", model) else _VENDORS.get(model.partition("-")[0])


def split_effort(model: str) -> tuple[str, str | None]:
    """A model's name, and the effort that agent-eval writes after it as a query."""
    name, _, query = model.partition("?")
    return name, dict(parse_qsl(query)).get("reasoningEffort")


def _pasted_model_problem(listed: str, *, has_provider: bool) -> str | None:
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
