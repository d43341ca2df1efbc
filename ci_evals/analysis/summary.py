"""The conclusion of a run or a merge, from which its exit code follows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from ci_evals.analysis.assessment import Assessment
from ci_evals.analysis.cell_assessment import CellAssessment
from ci_evals.analysis.comparison import Comparison
from ci_evals.model.trial import Trial


@dataclass(frozen=True)
class Summary:
    """The result of running a plan. `refused` and `incomplete` decide the exit code."""

    assessment: Assessment
    below_minimum: Mapping[str, float] = field(default_factory=dict)
    """The variants under `gate.min_pass_rate`, with their rates."""
    problems: Sequence[str] = ()
    """What was wrong with the bundles."""
    approval: str = ""
    """How to start a plan that is on hold."""
    report_url: str | None = None
    pages_url: str | None = None
    """Where the report of the default branch is published."""
    pull_number: int | None = None
    baselines: Sequence[Comparison] = ()
    """The comparison of each planned variant with its `baseline`."""
    moved: Sequence[str] = ()
    """The agent and dependency versions that changed since the sets that were superseded."""
    planned: bool = True
    """Whether a plan file said which trials were due."""
    replay_only: bool = False
    stopped: Sequence[Trial] = ()
    """In a run that may only replay, the trials that needed their model."""

    @property
    def unfinished(self) -> list[CellAssessment]:
        if self.assessment.plan.hold == "untrusted":
            return []
        return [cell for cell in self.assessment.unfinished if self.planned or cell.head.errors]

    @property
    def refused(self) -> bool:
        return bool(
            self.below_minimum or (self.assessment.plan.gate and self.assessment.regressions)
        )

    @property
    def incomplete(self) -> bool:
        return bool(
            self.unfinished or self.problems or self.assessment.plan.hold in ("budget", "label")
        )
