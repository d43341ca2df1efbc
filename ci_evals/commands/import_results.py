"""`import`: bringing in the experiments and results of an @vercel/agent-eval project."""

from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import tomli_w

from ci_evals.agents.registry import BUILT_IN, find_agent
from ci_evals.config.experiments import EXPERIMENTS_FOLDER, find_experiments
from ci_evals.config.text import decode
from ci_evals.errors import UsageError
from ci_evals.git.tree import WorkingTree
from ci_evals.model.variant import model_slug
from ci_evals.results.agent_eval import Rows, optional_json, read_results
from ci_evals.results.export import EXPORT_FILE
from ci_evals.store.imported import IMPORTED_FILES, Imported
from ci_evals.store.layout import RESULTS_FOLDER
from ci_evals.store.store import Store
from ci_evals.store.writing import replace_file
from ci_evals.suite.agent_eval.experiments import Translation, translate
from ci_evals.suite.project import Project, load_project

_PAIR_SUFFIX = "--agents-md"


@dataclass
class ImportResult:
    """What an import brought in, and what it had to leave out."""

    rows: dict[str, Rows] = field(default_factory=lambda: defaultdict(dict))
    written: dict[str, Translation] = field(default_factory=dict)
    """The experiments that got a file, by name."""
    unreadable: list[Path] = field(default_factory=list)
    ignored: list[str] = field(default_factory=list)
    """The files that it wrote and git ignores, which no clone would have."""


def import_results(project: Project, folder: Path) -> ImportResult:
    """Writes an experiment for each of `folder`'s, and stores each one's newest results."""
    found = ImportResult()
    by_model, found.unreadable = read_results(folder / RESULTS_FOLDER)
    sources = {each.stem: each for each in sorted(folder.glob(f"{EXPERIMENTS_FOLDER}/[!_.]*.ts"))}
    if not by_model and not sources:
        raise UsageError(
            f"{folder} holds no results of agent-eval, and no experiments/*.ts. Name the project's "
            "own folder, the one with results/ in it."
        )
    translations = {n: translate(decode(p.read_bytes(), str(p))) for n, p in sources.items()}
    known = {*sources, *(name for name, _ in by_model), *find_experiments(project.tree)}
    for name, translation in translations.items():
        if translation.can_run:
            _write_experiment(project, folder, name, translation, known, found)
    project = load_project(project.root, project.selection)
    for (experiment, model), rows in by_model.items():
        several = len({each for name, each in by_model if name == experiment and each}) > 1
        name = _variant_name(project, experiment, model, several)
        both = [*found.rows[name].items(), *rows.items()]
        found.rows[name] = dict(sorted(both, key=lambda each: each[1].time))
    store = Store(project.root / RESULTS_FOLDER)
    for name, rows in sorted(found.rows.items()):
        store.add_imported(Imported(variant=name, rows=dict(sorted(rows.items()))))
    for name in sorted({*found.rows, *sources} - {*project.variants, *found.written}):
        _write_experiment(
            project, folder, name, translations.get(name, Translation()), known, found
        )
    found.ignored = _ignored(project, found)
    return found


def _variant_name(project: Project, experiment: str, model: str, several: bool) -> str:
    ours = [each for each in project.variants.values() if each.experiment == experiment]
    for variant in ours:
        if model and model in (variant.model, variant.listed_model):
            return variant.name
    if several or len(ours) > 1:
        return f"{experiment}--{model_slug(model) or 'imported'}"
    return experiment


def _write_experiment(
    project: Project,
    folder: Path,
    name: str,
    translation: Translation,
    known: set[str],
    found: ImportResult,
) -> None:
    """Writes experiments/<name>.toml unless it exists. One that can't run is archived."""
    path = project.root / EXPERIMENTS_FOLDER / f"{name}.toml"
    if path.exists():
        return
    board = optional_json(folder / EXPORT_FILE).get("metadata", {}).get("experiments", ())
    entry: Any = next((each for each in board if each.get("name") == name), {})
    base, keys = name.removesuffix(_PAIR_SUFFIX), translation.keys
    comments = [f"Not carried over: {each}." for each in translation.lost]
    if not translation.can_run:
        titles = {agent.TRAITS.title: each for each in BUILT_IN if (agent := find_agent(each))}
        harness = entry.get("agentHarness") or "Unknown"
        keys.setdefault("agent", titles.get(harness, harness))
        keys["archived"] = True
        comments.append("To run it, add `models` and remove `archived`.")
    names = {
        "label": entry.get("modelName"),
        "tier": entry.get("tier"),
        "baseline": base if base != name and base in known else None,
    }
    table = tomli_w.dumps(keys | {key: value for key, value in names.items() if value})
    lines = (" ".join(each.split()) for each in ["Imported from agent-eval.", *comments])
    replace_file(path, "".join(f"# {line}\n" for line in lines) + table)
    found.written[name] = translation


def _ignored(project: Project, found: ImportResult) -> list[str]:
    """The imported results and new experiments that git would leave out of a commit."""
    tree = WorkingTree(project.root, project.repository)
    places = (RESULTS_FOLDER, EXPERIMENTS_FOLDER)
    listed = {f"{place}/{path}" for place in places for path in tree.files(place)}
    written = [f"{EXPERIMENTS_FOLDER}/{name}.toml" for name in found.written]
    on_disk = project.root.glob(f"{RESULTS_FOLDER}/{IMPORTED_FILES}")
    written += [path.relative_to(project.root).as_posix() for path in on_disk]
    return sorted(set(written) - listed)
