"""The plan: the one document that `plan`, `run` and `merge` share."""

from typing import Literal

from pydantic import ConfigDict, Field

from ci_evals.model.trial import Fingerprint, Record, TrialSet
from ci_evals.model.variant import Limits

SCHEMA = 1


class Selection(Record):
    """Which cells a command is about. An empty list picks all."""

    experiments: tuple[str, ...] = ()
    evals: tuple[str, ...] = ()
    suites: tuple[str, ...] = ()
    models: tuple[str, ...] = ()


class Target(Record):
    """All that decides which stored trials count for a cell."""

    attempt_fingerprint: Fingerprint
    grade_fingerprint: Fingerprint
    runs: int
    limits: Limits
    in_place: bool = False
    """Graded in the attempt's own sandbox, so a missing grade takes a new attempt."""


class PlannedCell(Record):
    variant: str
    eval: str
    action: Literal["run", "regrade", "reuse"]
    trials: int
    """Attempts to run."""
    regrades: int = 0
    reason: str
    changed_files: tuple[str, ...] = ()
    estimated_cost_usd: float | None = None
    estimated_seconds: float | None = None
    shard: str | None = None
    slots: tuple[int, ...] = ()
    set: TrialSet = TrialSet()
    target: Target
    base: Target | None = None
    """The same cell at the base, if it was there."""

    @property
    def key(self) -> tuple[str, str]:
        return self.variant, self.eval


class Shard(Record):
    id: str
    variant: str
    estimated_cost_usd: float | None = None
    budget_usd: float | None = None


class RemovedCell(Record):
    variant: str
    eval: str


class Plan(Record):
    model_config = ConfigDict(serialize_by_alias=True, validate_by_name=True)

    schema_version: int = Field(default=SCHEMA, alias="schema")
    base: str | None = None
    estimated_cost_usd: float | None = None
    estimated_seconds: float | None = None
    cells: tuple[PlannedCell, ...] = ()
    shards: tuple[Shard, ...] = ()
    base_cells: tuple[PlannedCell, ...] = ()
    removed: tuple[RemovedCell, ...] = ()
    selection: Selection = Selection()
    sandbox: str | None = None
    """The only kind whose results count, if one is named."""
    notices: tuple[str, ...] = ()
    created_at: str | None = None
