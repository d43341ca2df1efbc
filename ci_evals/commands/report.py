"""`report`: writing the static site."""

from collections.abc import Callable
from pathlib import Path

from ci_evals.report.site import write_site
from ci_evals.results.branch import open_store
from ci_evals.suite.project import Project


def report(project: Project, folder: Path | None, note: Callable[[str], None]) -> Path:
    """Writes the site to `folder`, or else to report/, and returns the page to open."""
    return write_site(project, open_store(project, note), folder or project.root / "report")
