"""Files that never enter a sandbox, since they hold graders, solutions, earlier patches or keys."""

import posixpath
import re
from collections.abc import Collection

from ci_evals.model.listing import parents

REPORT_MARK = "ci-evals-data.js"
"""Every report's folder has this file."""

_OF_A_PROJECT = ("evals", "experiments", "results", "agent-results.json", "ci-evals.toml")
_TRIAL = re.compile(r".*/[0-9a-f]{32}(?=/\d{8}T\d{6}-[0-9a-f]{8}/attempt\.json$)")


def withheld(sources: Collection[str], project: str) -> set[str]:
    """Those of `sources` that never enter a sandbox.

    They and `project`, the project's folder, are paths from the repository's root.
    """
    places = {posixpath.join(project, name) for name in _OF_A_PROJECT} | _outputs(sources)
    keys = ".env", posixpath.join(project, ".env")
    folders = tuple(f"{each}/" for each in places)
    return {each for each in sources if each in places or each.startswith(keys + folders)}


def withheld_in_checkout(sources: Collection[str]) -> set[str]:
    """Like `withheld`, for another repository, which may hold projects anywhere."""
    known = {*sources, *(parent for each in sources for parent in parents(each))}

    def has(folder: str, name: str) -> bool:
        return posixpath.join(folder, name) in known

    return {
        each
        for folder in ("", *known)
        if has(folder, "ci-evals.toml") or (has(folder, "evals") and has(folder, "experiments"))
        for each in withheld(sources, folder)
    }


def _outputs(sources: Collection[str]) -> set[str]:
    """Reports and bundles, wherever they were written."""
    reports = {posixpath.dirname(each) for each in sources if each.endswith(f"/{REPORT_MARK}")}
    trials = (_TRIAL.match(each) for each in sources if each.endswith("/attempt.json"))
    return reports | {found[0] for found in trials if found}
