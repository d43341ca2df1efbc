"""From an experiment to its variants."""

from collections.abc import Mapping, Sequence

from ci_evals.config.experiments import Experiment
from ci_evals.config.settings import SETTINGS_FILE, Settings
from ci_evals.errors import UsageError, suggest
from ci_evals.model.files import Tree
from ci_evals.model.variant import Limits, Provider, Variant, model_slug
from ci_evals.suite.files import resolve_files


def load_variants(
    experiment: Experiment,
    settings: Settings,
    providers: Mapping[str, Provider],
    tree: Tree,
    extra_models: Sequence[str] = (),
) -> list[Variant]:
    keys = experiment.keys
    assert keys.agent
    files = resolve_files(keys.files, tree, experiment.sources[0])
    if keys.provider and not keys.models:
        raise UsageError(f"{experiment.sources[0]}: `provider` needs `models`. Add them.")
    models: list[str | None] = [*keys.models] or [None]
    variants = []
    for listed in models + [each for each in extra_models if each not in models]:
        provider, model = _split(listed, experiment, providers) if listed else (None, None)
        alone = listed is None or keys.models == [listed]
        variants.append(
            Variant(
                name=experiment.name if alone else f"{experiment.name}--{model_slug(listed or '')}",
                experiment=experiment.name,
                sources=experiment.sources,
                agent=keys.agent,
                limits=Limits(
                    keys.timeout, keys.max_turns, settings.budget.trial_usd if model else None
                ),
                runs=keys.runs,
                agent_version=keys.agent_version,
                command=keys.command,
                provider=provider,
                model=model,
                listed_model=listed,
                effort=keys.effort,
                system_prompt=keys.system_prompt,
                mcp_servers=keys.mcp_servers,
                temperature=keys.temperature,
                max_tokens=keys.max_tokens,
                evals=tuple(keys.evals) if keys.evals else None,
                suites=tuple(keys.suites) if keys.suites else None,
                files=files,
                image=keys.image,
                setup=tuple(keys.setup),
                scripts=tuple(keys.scripts),
                # Prices that were written for the listed models say nothing about another.
                pricing=keys.pricing if listed in models else None,
                baseline=keys.baseline,
                label=keys.label if alone or not keys.label else f"{keys.label} ({model})",
                tier=keys.tier,
                archived=keys.archived,
                optional=keys.optional,
                key_in_sandbox=keys.key_in_sandbox,
            )
        )
    return variants


def _split(
    listed: str, experiment: Experiment, providers: Mapping[str, Provider]
) -> tuple[Provider, str]:
    source, stated = experiment.sources[0], experiment.keys.provider
    name, _, model = (stated, "", listed) if stated else listed.partition("/")
    if not model:
        raise UsageError(
            f"{source}: `models` has `{listed}`, which names no provider. Write it as "
            f'provider/model, such as "anthropic/{name}".'
        )
    if name not in providers:
        raise UsageError(
            f"{source}: `{'provider' if stated else 'models'}` names the unknown provider "
            f"`{name}`. {suggest(name, providers)} Others go under [providers.{name}] in "
            f"{SETTINGS_FILE}."
        )
    return providers[name], model
