"""`import`: bringing in the results of an @vercel/agent-eval project."""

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
from ci_evals.config.experiments import EXPERIMENTS_FOLDER
from ci_evals.errors import UsageError
from ci_evals.model.variant import model_slug
from ci_evals.store.imported import Imported, ImportedRow
from ci_evals.store.layout import RESULTS_FOLDER
from ci_evals.store.store import Store
from ci_evals.store.writing import replace_file
from ci_evals.suite.project import Project

_BATCH = re.compile(r"(\d{4}-\d\d-\d\dT\d\d)-(\d\d)-(\d\d(?:\.\d+)?Z)")
_PAIR_SUFFIX = "--agents-md"


@dataclass
class Import:
    """What an import brought in, and what it had to leave out."""

    rows: dict[str, dict[str, ImportedRow]] = field(default_factory=lambda: defaultdict(dict))
    archived: list[str] = field(default_factory=list)
    """The experiments that got a config."""
    unreadable: list[Path] = field(default_factory=list)


def import_results(project: Project, folder: Path) -> Import:
    """Stores the newest result of each experiment and eval under `folder`/results."""
    found, by_model = Import(), defaultdict[tuple[str, str], dict[str, ImportedRow]](dict)
    for experiment, model, eval, time, path in sorted(
        _summaries(folder / RESULTS_FOLDER), key=lambda e: e[3]
    ):
        try:
            if row := _row(path, time):
                by_model[experiment, model][eval] = row
        except (OSError, ValueError, TypeError, LookupError, AttributeError):
            found.unreadable.append(path / "summary.json")
    if not by_model:
        raise UsageError(
            f"{folder / RESULTS_FOLDER} holds no results of agent-eval. Name the project's own "
            "folder, the one with results/ in it."
        )
    for (experiment, model), rows in by_model.items():
        several = len({each for name, each in by_model if name == experiment and each}) > 1
        name = _variant_name(project, experiment, model, several)
        both = [*found.rows[name].items(), *rows.items()]
        found.rows[name] = dict(sorted(both, key=lambda each: each[1].time))
    store = Store(project.root / RESULTS_FOLDER)
    ours = {each.experiment for each in project.variants.values()} | project.variants.keys()
    for name, rows in sorted(found.rows.items()):
        store.add_imported(Imported(variant=name, rows=dict(sorted(rows.items()))))
        if name not in ours:
            config = _archived_config(name, folder, {*found.rows, *ours})
            replace_file(project.root / EXPERIMENTS_FOLDER / f"{name}.toml", config)
            found.archived.append(name)
    return found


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
    fault = _optional(folder / "classification.json").get("failureType") == "infra"
    if summary.get("valid") is False or summary.get("smoke") or fault or not summary["totalRuns"]:
        return None
    passed, runs = summary["passedRuns"], summary["totalRuns"]
    if passed > runs:
        raise ValueError("more passes than runs")
    first = _optional(folder / "run-1/result.json").get("status")
    first_passed = first == "passed" if first else passed == runs == 1
    seconds = summary["meanDuration"]
    return ImportedRow(
        passed=passed, runs=runs, first_passed=first_passed, duration_s=seconds, time=time
    )


def _optional(path: Path) -> Any:
    with suppress(OSError, ValueError, TypeError):
        return dict(json.loads(path.read_bytes()))
    return {}


def _variant_name(project: Project, experiment: str, model: str, several: bool) -> str:
    ours = [each for each in project.variants.values() if each.experiment == experiment]
    for variant in ours:
        if model and model in (variant.model, variant.listed_model):
            return variant.name
    if several or len(ours) > 1:
        return f"{experiment}--{model_slug(model) or 'imported'}"
    return experiment


def _archived_config(name: str, folder: Path, known: set[str]) -> str:
    """An experiment file under which imported results are exported, but never run."""
    board = _optional(folder / "agent-results.json").get("metadata", {}).get("experiments", ())
    entry: Any = next((each for each in board if each.get("name") == name), {})
    agent = entry.get("agentHarness")
    with suppress(OSError, TypeError):
        source = (folder / EXPERIMENTS_FOLDER / f"{name}.ts").read_text(errors="replace")
        stated = re.search(r"""\bagent:\s*['"](?:[\w-]+/)?([\w-]+)""", source)
        agent = agent or (stated[1] if stated else None)
    titles = {found.TRAITS.title: each for each in BUILT_IN if (found := find_agent(each))}
    base = name.removesuffix(_PAIR_SUFFIX)
    keys = {
        "agent": titles.get(agent, agent or "Unknown"),
        "archived": True,
        "label": entry.get("modelName"),
        "tier": entry.get("tier"),
        "baseline": base if base != name and base in known else None,
    }
    table = tomli_w.dumps({key: value for key, value in keys.items() if value})
    return f"# Imported history. To run it, add `models` and remove `archived`.\n{table}"
