"""One task: a prompt, a starting workspace and hidden graders."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import ClassVar, Literal, Self

from ci_evals.model.checks import Check, SkillCheck
from ci_evals.model.fields import Strict, Text
from ci_evals.model.listing import Listing
from ci_evals.model.machine import Machine
from ci_evals.model.variant import McpServer
from ci_evals.model.world import World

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
    """A ref of another repository."""

    repo: str
    ref: str


@dataclass(frozen=True, eq=False)
class Verifier:
    """How a Harbor task's tests/test.sh is run."""

    timeout: float = 600
    user: str | None = None
    env: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True, eq=False, kw_only=True)
class Eval:
    """One task: a prompt, a starting workspace and hidden graders.

    A folder with a PROMPT.md is a plain `Eval`. The other kinds are its subclasses below.
    """

    GRADING_FIELDS: ClassVar[tuple[str, ...]] = ("hidden", "checks", "grade", "solution", "judged")

    name: str
    folder: str
    """The path from the repository's root."""
    sources: tuple[str, ...] = ()
    """The defaults.toml and template files outside `folder` that it is made from."""
    prompt: str
    workspace: Listing
    """The eval's own visible files."""
    files: Listing = field(default_factory=dict)
    """The product under test, laid over `workspace`."""
    skills: Listing = field(default_factory=dict)
    """The skills to install, each in a folder of its name. They are a product under test too."""
    hidden: Listing = field(default_factory=dict)
    """Test files and their helpers, which only the graders get."""
    solution: Listing = field(default_factory=dict)
    checks: tuple[Check, ...] = ()
    suites: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()
    image: str | None = None
    setup: tuple[str, ...] | None = None
    """The commands that prepare the workspace. None installs what the manifests declare."""
    world: World = field(default_factory=World)
    grade: Literal["clean", "in-place"] = "clean"
    root: bool = False
    timeout: float | None = None
    """The agent's time limit, unless its experiment states one."""
    one_turn: bool = False
    judged: bool = False
    """Whether any of its graders asks the judge."""
    system_prompt: str | None = None
    """The system prompt for an experiment that states none."""
    mcp_servers: Mapping[str, McpServer] = field(default_factory=dict)

    def graded_like(self, other: Self) -> Self:
        """This eval with the graders and the solution of another of its kind."""
        return replace(self, **{name: getattr(other, name) for name in self.GRADING_FIELDS})


@dataclass(frozen=True, eq=False, kw_only=True)
class Question(Eval):
    """A question about a codebase. The judge grades the answer, and no patch is kept."""

    GRADING_FIELDS = (*Eval.GRADING_FIELDS, "evidence")

    evidence: Evidence
    checkout: Checkout | None = None
    """Another repository's files, which lie under `workspace`."""


@dataclass(frozen=True, eq=False, kw_only=True)
class SkillCase(Eval):
    """A case of a skill's evals.json, or a query of its trigger set. `folder` is that file."""

    GRADING_FIELDS = (*Eval.GRADING_FIELDS, "expected")

    expected: str | None = None
    """Success in its author's words, which the judge is told."""

    @property
    def is_trigger(self) -> bool:
        """Whether all that it asks is whether the skill is loaded."""
        return all(isinstance(each, SkillCheck) for each in self.checks)


@dataclass(frozen=True, eq=False, kw_only=True)
class HarborTask(Eval):
    """A task in Harbor's format. It defines its own container, and is graded there."""

    GRADING_FIELDS = (*Eval.GRADING_FIELDS, "verifier")

    machine: Machine
    verifier: Verifier
    solution_env: Mapping[str, str] = field(default_factory=dict)
    skills_dir: str | None = None
    """A folder of skills in the task's container."""


@dataclass(frozen=True, eq=False, kw_only=True)
class RefusedEval(Eval):
    """An eval that ci-evals can't run. It is an error only once it is selected."""

    refusals: tuple[str, ...]
    """Each cause, as a whole message."""
