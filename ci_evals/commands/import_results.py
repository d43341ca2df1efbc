"""`import`: bringing in the experiments and results of an @vercel/agent-eval project."""

import json
import os
import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Any

import tomli_w

from ci_evals.agents.registry import BUILT_IN, find_agent
from ci_evals.config.experiments import EXPERIMENTS_FOLDER, find_experiments
from ci_evals.config.text import decode
from ci_evals.errors import UsageError
from ci_evals.git.tree import WorkingTree
from ci_evals.model.variant import model_slug
from ci_evals.results.export import EXPORT_FILE
from ci_evals.store.layout import RESULTS_FOLDER
from ci_evals.store.records import IMPORTED_FILES, Imported, ImportedRow
from ci_evals.store.store import Store
from ci_evals.store.writing import replace_file
from ci_evals.suite.agent_eval import Translation, translate
from ci_evals.suite.project import Project, load_project

_PAIR_SUFFIX = "--agents-md"
_BATCH = re.compile(r"(\d{4}-\d\d-\d\dT\d\d)-(\d\d)-(\d\d(?:\.\d+)?Z)")

Rows = dict[str, ImportedRow]
"""A variant's results, by eval."""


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
    by_model, found.unreadable = _read_results(folder / RESULTS_FOLDER)
    sources = {each.stem: each for each in sorted(folder.glob(f"{EXPERIMENTS_FOLDER}/[!_.]*.ts"))}
    if not by_model and not sources:
        raise UsageError(
            f"{folder} holds no results of agent-eval, and no experiments/*.ts. Name the project's "
            "own folder, the one with results/ in it."
        )
    translations = {
        n: translate(decode(p.read_bytes(), str(p)), str(p)) for n, p in sources.items()
    }
    known = {*sources, *(name for name, _ in by_model), *find_experiments(project.tree)}

    def write(name: str, translation: Translation) -> None:
        path = project.root / EXPERIMENTS_FOLDER / f"{name}.toml"
        if not path.exists():
            replace_file(path, _experiment_text(folder, name, translation, known))
            found.written[name] = translation

    for name, translation in translations.items():
        if translation.can_run:
            write(name, translation)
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
        write(name, translations.get(name, Translation()))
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


def _experiment_text(folder: Path, name: str, translation: Translation, known: set[str]) -> str:
    """The text of experiments/<name>.toml. One that can't run is archived."""
    board = _optional_json(folder / EXPORT_FILE).get("metadata", {}).get("experiments", ())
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
    return "".join(f"# {line}\n" for line in lines) + table


def _ignored(project: Project, found: ImportResult) -> list[str]:
    """The imported results and new experiments that git would leave out of a commit."""
    tree = WorkingTree(project.root, project.repository)
    places = (RESULTS_FOLDER, EXPERIMENTS_FOLDER)
    listed = {f"{place}/{path}" for place in places for path in tree.files(place)}
    written = [f"{EXPERIMENTS_FOLDER}/{name}.toml" for name in found.written]
    on_disk = project.root.glob(f"{RESULTS_FOLDER}/{IMPORTED_FILES}")
    written += [path.relative_to(project.root).as_posix() for path in on_disk]
    return sorted(set(written) - listed)


def _read_results(results: Path) -> tuple[dict[tuple[str, str], Rows], list[Path]]:
    """The newest results by experiment and model, and the summaries that can't be read."""
    found, unreadable = defaultdict[tuple[str, str], Rows](dict), []
    for experiment, model, eval, time, path in sorted(_summaries(results), key=lambda e: e[3]):
        try:
            if row := _row(path, time):
                found[experiment, model][eval] = row
        except (OSError, ValueError, TypeError, LookupError, AttributeError, RecursionError):
            unreadable.append(path / "summary.json")
    return found, unreadable


def _optional_json(path: Path) -> Any:
    with suppress(OSError, ValueError, TypeError, RecursionError):
        return dict(json.loads(path.read_bytes()))
    return {}


def _summaries(results: Path) -> Iterator[tuple[str, str, str, datetime, Path]]:
    """Finds each results/<experiment>[/<model>]/<batch>/<eval>/summary.json."""
    for at, subfolders, files in os.walk(results):
        parts = Path(at).relative_to(results).parts
        batches = [(n, found) for n, part in enumerate(parts) if (found := _BATCH.fullmatch(part))]
        if "summary.json" in files and batches and 0 < batches[0][0] < len(parts) - 1:
            subfolders.clear()
            n, batch = batches[0]
            with suppress(ValueError):
                time = datetime.fromisoformat(":".join(batch.groups()))
                yield parts[0], "/".join(parts[1:n]), "/".join(parts[n + 1 :]), time, Path(at)


def _row(folder: Path, time: datetime) -> ImportedRow | None:
    summary = json.loads((folder / "summary.json").read_bytes())
    fault = _optional_json(folder / "classification.json").get("failureType") == "infra"
    if summary.get("valid") is False or summary.get("smoke") or fault or not summary["totalRuns"]:
        return None
    passed, runs = summary["passedRuns"], summary["totalRuns"]
    if passed > runs:
        raise ValueError("more passes than runs")
    first = _optional_json(folder / "run-1/result.json").get("status")
    first_passed = first == "passed" if first else passed == runs == 1
    seconds = summary["meanDuration"]
    return ImportedRow(
        passed=passed, runs=runs, first_passed=first_passed, duration_s=seconds, time=time
    )
