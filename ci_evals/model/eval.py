"""One task: a prompt, a starting workspace and hidden graders."""

from dataclasses import dataclass, field
from typing import Literal

from ci_evals.model.checks import Check
from ci_evals.model.files import Listing
from ci_evals.model.machine import Machine

VITEST_FILES = ("EVAL.ts", "EVAL.tsx")
PYTEST_FILE = "EVAL.py"
TEST_FILES = (*VITEST_FILES, PYTEST_FILE)


@dataclass(frozen=True, eq=False)
class Eval:
    name: str
    folder: str
    """The path from the repository's root."""
    prompt: str
    workspace: Listing
    """The eval's own visible files."""
    files: Listing = field(default_factory=dict)
    """The product under test, laid over `workspace`."""
    hidden: Listing = field(default_factory=dict)
    """Test files and their helpers, which only the clean room gets."""
    solution: Listing = field(default_factory=dict)
    checks: tuple[Check, ...] = ()
    suites: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()
    image: str | None = None
    setup: tuple[str, ...] | None = None
    """None installs what the manifests declare."""
    allow_hosts: tuple[str, ...] = ()
    grade: Literal["clean", "in-place"] = "clean"
    root: bool = False
    machine: Machine | None = None
