"""An eval, whichever format it was written in."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, TypeVar

from ci_evals.model.checks import Check
from ci_evals.model.fields import Strict, Text
from ci_evals.model.listing import Listing
from ci_evals.model.machine import Machine
from ci_evals.model.trial import Ending
from ci_evals.model.variant import McpServer
from ci_evals.model.world import World

EVALS_FOLDER = "evals"
DEFAULTS_FILE = "defaults.toml"
VITEST_FILES = ("EVAL.ts", "EVAL.tsx")
PYTEST_FILE = "EVAL.py"
TEST_FILES = (*VITEST_FILES, PYTEST_FILE)
"""Hidden files that are run as tests."""


class Evidence(Strict):
    """The paths, symbols and behaviours against which the judge grades an answer."""

    required_paths: list[Text] = []
    required_symbols: list[Text] = []
    required_behaviors: list[Text] = []


@dataclass(frozen=True, eq=False)
class Verifier:
    """A test.sh that runs from /tests and writes a reward, with the files beside it."""

    tests: Listing
    timeout: float = 600
    user: str | None = None
    env: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Rubric:
    """Marks an eval whose judge also sees tool calls, and whose score is the share passed."""

    expected: str | None = None
    """The author's description of a good result, which the judge gets as background."""


GraderSpec = Check | Evidence | Verifier | Rubric
Kind = TypeVar("Kind", Evidence, Verifier, Rubric)


@dataclass(frozen=True, eq=False)
class Step:
    """One user message, with the graders of the work that it asks for."""

    prompt: str
    graders: tuple[GraderSpec, ...] = ()


@dataclass(frozen=True)
class Checkout:
    """A ref of another repository."""

    repo: str
    ref: str


@dataclass(frozen=True, eq=False, kw_only=True)
class Eval:
    """One task: its steps, a starting workspace and hidden graders. Every format gives this."""

    name: str
    folder: str
    """The path from the repository's root of the folder or file that defines it."""
    sources: tuple[str, ...] = ()
    """The defaults.toml and template files outside `folder` that it is made from."""
    suites: tuple[str, ...] = ()
    refusals: tuple[str, ...] = ()
    """The reasons why ci-evals can't run it. They are errors only once it is selected."""

    steps: tuple[Step, ...]
    """The agent is run once for each, in one sandbox. All graders run after the last."""
    system_prompt: str | None = None
    """The system prompt for an experiment that states none."""
    timeout: float | None = None
    """The agent's time limit, unless its experiment states one."""
    one_turn: bool = False

    workspace: Listing = field(default_factory=dict)
    """The eval's own visible files."""
    checkout: Checkout | None = None
    """Another repository's files, which lie under `workspace`."""
    files: Listing = field(default_factory=dict)
    """The product under test, laid over `workspace`."""
    exclude: tuple[str, ...] = ()
    image: str | None = None
    setup: tuple[str, ...] | None = None
    """The commands that prepare the workspace. None installs what the manifests declare."""
    root: bool = False
    machine: Machine | None = None
    """A container of its own, in place of `image` and `setup`."""
    world: World = field(default_factory=World)
    mcp_servers: Mapping[str, McpServer] = field(default_factory=dict)
    skills: Listing = field(default_factory=dict)
    """The skills to install, each in a folder of its name. They are a product under test too."""
    skills_dir: str | None = None
    """A folder in `machine` with more skills to install."""
    needs_skills: bool = False
    """Whether it only tests that skills are loaded, so that `without_skills` leaves it out."""

    keeps: Literal["patch", "answer", "nothing"] = "patch"
    """What is stored of the agent's work, for a clean room to grade."""
    grade: Literal["clean", "in-place"] = "clean"
    graded_after: frozenset[Ending] = frozenset()
    """The endings, beside `finished`, after which the graders still decide the trial."""
    hidden: Listing = field(default_factory=dict)
    """Test files and their helpers, which are laid over the workspace for grading."""
    judged: bool = False
    """Whether any of its graders asks the judge."""
    solution: Listing = field(default_factory=dict)
    solution_env: Mapping[str, str] = field(default_factory=dict)
    unprovable: str | None = None
    """Why `validate` can't try it, if it can't."""

    @property
    def prompt(self) -> str:
        """The first message."""
        return self.steps[0].prompt

    @property
    def prompts(self) -> tuple[str, ...]:
        return tuple(step.prompt for step in self.steps)

    @cached_property
    def graders(self) -> tuple[GraderSpec, ...]:
        return tuple(each for step in self.steps for each in step.graders)

    @cached_property
    def checks(self) -> tuple[Check, ...]:
        return tuple(each for each in self.graders if isinstance(each, Check))

    def grader(self, kind: type[Kind]) -> Kind | None:
        """Its grader of one kind, if it has one."""
        return next((each for each in self.graders if isinstance(each, kind)), None)
