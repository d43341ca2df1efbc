"""`export`: writing agent-results.json."""

import json
from collections.abc import Callable
from contextlib import suppress

from ci_evals.errors import UsageError
from ci_evals.model.plan import Selection
from ci_evals.results.branch import open_store
from ci_evals.results.cells import export_columns
from ci_evals.results.export import EXPORT_FILE, export_text, read_export, why_not_overwrite
from ci_evals.store.writing import replace_file
from ci_evals.suite.project import Project


def export(project: Project, *, write: bool, force: bool, note: Callable[[str], None]) -> bool:
    """Exports the whole project, whatever is selected. Returns whether the file was up to date."""
    project = project.reselected(Selection())
    columns = export_columns(project, open_store(project, note))
    text = export_text(columns)
    path, current = project.root / EXPORT_FILE, False
    with suppress(OSError, ValueError, RecursionError):
        current = json.loads(path.read_bytes()) == json.loads(text)
    if write:
        if not force and (problem := why_not_overwrite(columns, read_export(path))):
            raise UsageError(problem)
        replace_file(path, text)
    return current
