"""What every command starts with: the console, and the project in the current folder."""

from pathlib import Path
from typing import Any

from ci_evals.config.keys import secret_scrubber
from ci_evals.model.plan import Selection
from ci_evals.report.console import Console
from ci_evals.report.progress import Lines
from ci_evals.suite.project import Project, load_project

console = Console()
notes = Lines(console)


def open_project(selection: Selection | None = None, **selectors: Any) -> Project:
    project = load_project(Path.cwd(), selection or Selection(**selectors))
    console.scrubber = secret_scrubber(project.providers.values(), project.environment)
    return project
