"""Files that never enter a sandbox, since they hold graders, solutions, earlier patches or keys."""

import posixpath
import re
from collections.abc import Collection

from ci_evals.config.text import as_utf8
from ci_evals.model.listing import File, Listing, parents
from ci_evals.model.skills import SKILL_FILE

REPORT_MARK = "ci-evals-data.js"
"""Every report's folder has this file."""

CASES_FILE = "evals.json"

_TRIGGERS_FILE = re.compile(r"[^/]*(trigger|quer|eval[-_]set)[^/]*\.json", re.IGNORECASE)
_KEYS_OF_CASES = re.compile(
    rb'"(skill_name|assertions|expectations|expected_(output|behavior)|ground_truth|should_trigger)"'
)
# Where skill-creator keeps the outputs and gradings of earlier runs.
_EARLIER_RUNS = re.compile(r"-workspace/iteration-\d+/")
_PROJECT_PATHS = ("evals", "experiments", "results", "agent-results.json", "ci-evals.toml")
_TRIAL = re.compile(r".*/[0-9a-f]{32}(?=/\d{8}T\d{6}-[0-9a-f]{8}/attempt\.json$)")


def withheld(sources: Collection[str], project: str) -> set[str]:
    """Those of `sources` that never enter a sandbox.

    They and `project`, the project's folder, are paths from the repository's root.
    """
    places = {posixpath.join(project, name) for name in _PROJECT_PATHS} | _outputs(sources)
    keys = ".env", posixpath.join(project, ".env")
    folders = tuple(f"{each}/" for each in places)
    return {each for each in sources if each in places or each.startswith(keys + folders)}


def withheld_in_checkout(sources: Collection[str]) -> set[str]:
    """Like `withheld`, for another repository, which may hold projects anywhere."""
    known = {*sources, *(parent for each in sources for parent in parents(each))}

    def has(folder: str, name: str) -> bool:
        return posixpath.join(folder, name) in known

    return _skill_eval_paths(sources) | {
        each
        for folder in ("", *known)
        if has(folder, "ci-evals.toml") or (has(folder, "evals") and has(folder, "experiments"))
        for each in withheld(sources, folder)
    }


def without_skill_evals(listing: Listing) -> Listing:
    """`listing` less the evals of any skill, whether or not the skill itself is in it."""
    out = _skill_eval_paths(listing)
    for path, file in listing.items():
        if path.endswith(".json") or not path:
            name = posixpath.basename(file.source)
            is_cases = name == CASES_FILE and (
                f"/{file.source}".endswith(f"/evals/{name}")
                or _KEYS_OF_CASES.search(_utf8_content(file))
            )
            if is_cases or is_trigger_set(file):
                out.add(path)
    return {path: file for path, file in listing.items() if path not in out} if out else listing


def is_trigger_set(file: File) -> bool:
    named = _TRIGGERS_FILE.fullmatch(posixpath.basename(file.source))
    return bool(named) and b'"should_trigger"' in _utf8_content(file)


def _utf8_content(file: File) -> bytes:
    return as_utf8(file.read()) if file.mode == "file" or file.mode == "executable" else b""


def _skill_eval_paths(paths: Collection[str]) -> set[str]:
    """The evals/ folder of each skill among `paths`, and any other evals or their results in it."""
    ends = f"/{SKILL_FILE}", f"/evals/{CASES_FILE}"
    marks = (f"/{path}" for path in paths if f"/{path}".endswith(ends))
    skills = tuple({each.removesuffix(ends[0]).removesuffix(ends[1]) + "/" for each in marks})
    folders = tuple(f"{each}evals/" for each in skills)
    inside = (path for path in paths if f"/{path}".startswith(skills)) if skills else ()
    return {
        each
        for each in inside
        if f"/{each}/".startswith(folders)
        or f"/{each}".endswith(f"/{CASES_FILE}")
        or _EARLIER_RUNS.search(each)
    }


def _outputs(sources: Collection[str]) -> set[str]:
    """Reports and bundles, wherever they were written."""
    reports = {posixpath.dirname(each) for each in sources if each.endswith(f"/{REPORT_MARK}")}
    trials = (_TRIAL.match(each) for each in sources if each.endswith("/attempt.json"))
    return reports | {found[0] for found in trials if found}
