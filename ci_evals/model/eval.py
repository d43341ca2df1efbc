"""One task: a prompt, a starting workspace and hidden graders."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from ci_evals.model.checks import Check, Strict, Text
from ci_evals.model.files import Listing
from ci_evals.model.machine import Machine
from ci_evals.model.variant import McpServer

PROMPT_FILE, TASK_FILE, QUESTIONS_FILE = "PROMPT.md", "task.toml", "questions.jsonl"
DEFINING_FILES = (PROMPT_FILE, TASK_FILE, QUESTIONS_FILE)
"""Each makes its folder an eval."""
VITEST_FILES = ("EVAL.ts", "EVAL.tsx")
PYTEST_FILE = "EVAL.py"
TEST_FILES = (*VITEST_FILES, PYTEST_FILE)
CONFIG_FILE = "eval.toml"
RESERVED_NAMES = (PROMPT_FILE, CONFIG_FILE, *TEST_FILES)


class Evidence(Strict):
    """What a right answer to a question rests on."""

    required_paths: list[Text] = []
    required_symbols: list[Text] = []
    required_behaviors: list[Text] = []


@dataclass(frozen=True)
class Checkout:
    repo: str
    ref: str


@dataclass(frozen=True, eq=False)
class Verifier:
    """How a Harbor task's tests/test.sh is run."""

    timeout: float = 600
    user: str | None = None
    env: Mapping[str, str] = field(default_factory=dict)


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
    timeout: float | None = None
    """The agent's, unless its experiment states one."""
    one_turn: bool = False
    judged: bool = False
    """Whether any of its graders asks the judge."""
    refusal: str | None = None
    """Why it can't be run."""

    # Of a question.
    evidence: Evidence | None = None
    checkout: Checkout | None = None
    """Another repository's files, which lie under `workspace`."""
    system_prompt: str | None = None
    """For an experiment that states none."""

    # Of a Harbor task.
    machine: Machine | None = None
    verifier: Verifier | None = None
    solution_env: Mapping[str, str] = field(default_factory=dict)
    mcp_servers: Mapping[str, McpServer] = field(default_factory=dict)
    skills: str | None = None
    """A folder in the machine."""
