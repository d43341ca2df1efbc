"""`export`: writing agent-results.json."""

import json
from collections.abc import Callable
from contextlib import suppress

from ci_evals.model.plan import Selection
from ci_evals.results.branch import open_store
from ci_evals.results.cells import export_columns
from ci_evals.results.export import EXPORT_FILE, export_text
from ci_evals.store.writing import replace_file
from ci_evals.suite.project import Project


def export(project: Project, *, write: bool, note: Callable[[str], None]) -> bool:
    """Exports the whole project, whatever is selected. Returns whether the file was up to date."""
    project = project.reselected(Selection())
    text = export_text(export_columns(project, open_store(project, note)))
    path, current = project.root / EXPORT_FILE, False
    with suppress(OSError, ValueError):
        current = json.loads(path.read_bytes()) == json.loads(text)
    if write:
        replace_file(path, text)
    return current
