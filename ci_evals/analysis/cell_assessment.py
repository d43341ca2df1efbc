"""The stored scores of one planned cell, at the base and with the change."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property

from ci_evals.analysis.pairs import LOOKS, Confirmation, Counts, Effort, Method, Pair, PairedCounts
from ci_evals.analysis.scores import CellScore, Outcome, score_of
from ci_evals.analysis.slots import Histories, cell_trials
from ci_evals.analysis.statistics import Count
from ci_evals.model.digest import digest
from ci_evals.model.plan import PlannedCell
from ci_evals.model.trial import Trial, TrialSet

Sides = tuple[CellScore, CellScore]
"""The base's score, and the head's."""

_SET_NAMES: dict[Method, str] = {"fresh": "confirm", "recheck": "recheck"}


@dataclass(frozen=True)
class CellAssessment:
    """A planned cell with the scores that are stored for it, on each side of the change."""

    planned: PlannedCell
    head: CellScore
    base: CellScore | None = None
    """For a forced cell that has no base, the set that it supersedes."""
    looks: Mapping[Method, tuple[Sides, ...]] = field(default_factory=dict)
    """The confirmation trials of each method, at each look."""
    before: Count | None = None
    """For a compared cell whose eval changed too, the base's passes on the eval as it was."""

    @cached_property
    def slots(self) -> list[tuple[Outcome, Outcome]]:
        """The base's trial and the head's, for each slot in which both have a score."""
        of_base = {each.slot: each for each in self.base.outcomes} if self.base else {}
        return [(of_base[each.slot], each) for each in self.head.outcomes if each.slot in of_base]

    @cached_property
    def twins(self) -> list[tuple[Outcome, Outcome]]:
        """The slots in which both sides had the same conversation with the model."""
        same = (
            (a, b) for a, b in self.slots if a.conversation and a.conversation == b.conversation
        )
        return [(a, b) for a, b in same if a.passed == b.passed or _needs_no_model(a, b)]

    @property
    def supersedes(self) -> bool:
        """Whether `base` is an earlier set of the cell itself."""
        return self.base is not None and self.planned.base is None

    @cached_property
    def pair(self) -> Pair | None:
        """The cell as the gate's input, or None if its sides can't be compared."""
        if not (self.base and self.base.count.scored and self.head.count.scored):
            return None
        if self.planned.change != "compared" and not self.supersedes:
            return None
        twins = {each.id for slot in self.twins for each in slot}
        forks = ((a, b) for a, b in self.slots if b.id not in twins and b.replay and b.replay.slots)
        return Pair(
            eval=self.planned.eval,
            base=self.base.count,
            head=self.head.count,
            twins=_paired_counts(self.twins),
            forks=_paired_counts(forks),
            effort=_effort((self.base, self.head), twins),
            **{method: _confirmation(looks) for method, looks in self.looks.items()},
        )

    @property
    def untested_fall(self) -> Counts | None:
        """A fall that the gate doesn't test, since the eval, its graders or a setting changed."""
        if not self.base or self.supersedes or self.planned.change == "runs":
            return None
        compared = self.planned.change == "compared"
        was, now = (
            (self.before, self.base.count) if compared else (self.base.count, self.head.count)
        )
        return (was, now) if was and was.scored and now.scored and now.rate < was.rate else None

    @property
    def to_recheck(self) -> list[str]:
        """The ids of the base attempts to replay again: twins that moved with the majority."""
        twins = _paired_counts(self.twins)
        passed = twins.fell > twins.rose
        return [a.id for a, b in self.twins if a.passed == passed and b.passed != passed]

    @property
    def broken_base(self) -> Trial | None:
        """The base's error, if only the head can run. Requiring the base would block its fix."""
        if self.planned.change != "compared" or not self.base or not self.head.complete:
            return None
        broken = [each for each in self.base.errors if each.attempt.ending in self.planned.excused]
        return broken[0] if len(broken) == self.base.target.runs else None

    @property
    def scores(self) -> list[CellScore]:
        """Every set that the plan may pay for, or reuse."""
        compared = [self.base] if self.base and self.planned.change == "compared" else []
        return [self.head, *compared, *(side for each in self.looks.values() for side in each[-1])]


def assess_cell(planned: PlannedCell, histories: Histories) -> CellAssessment:
    """Reads the scores of a planned cell, of its base, and of their confirmation trials."""
    own = histories(planned.target.attempt_fingerprint)
    head = score_of(cell_trials(own, planned.target, planned.set))
    if planned.base is None:
        if not (planned.set.supersedes and planned.shard):
            return CellAssessment(planned, head)
        earlier = cell_trials(own, planned.target, TrialSet(id=planned.set.supersedes))
        return CellAssessment(planned, head, score_of(earlier))
    of_base = histories(planned.base.attempt_fingerprint)
    base = score_of(cell_trials(of_base, planned.base))
    if planned.change != "compared":
        return CellAssessment(planned, head, base)
    sides = (("base", of_base, planned.base), ("head", own, planned.target))
    # Named after the comparison, so that repeating it finds them, and another one doesn't.
    name = digest([[target.attempt_fingerprint for *_, target in sides], planned.set.id])[:12]

    def look(method: Method, runs: int) -> Sides:
        first, second = (
            cell_trials(
                stored,
                target.model_copy(update={"runs": runs}),
                TrialSet(id=f"{_SET_NAMES[method]}-{name}-{side}"),
            )
            for side, stored, target in sides
        )
        return score_of(first), score_of(second)

    looks = {method: tuple(look(method, runs) for runs in LOOKS[method]) for method in LOOKS}
    old = planned.before
    before = cell_trials(histories(old.attempt_fingerprint), old).count if old else None
    return CellAssessment(planned, head, base, looks, before)


def _paired_counts(slots: Iterable[tuple[Outcome, Outcome]]) -> PairedCounts:
    outcomes = Counter((base.passed, head.passed) for base, head in slots)
    return PairedCounts(
        outcomes[True, True], outcomes[False, False], outcomes[True, False], outcomes[False, True]
    )


def _confirmation(looks: tuple[Sides, ...]) -> Confirmation:
    complete = tuple(
        (base.count, head.count) for base, head in looks if base.complete and head.complete
    )
    return Confirmation(complete, any(side.charges for side in looks[0]), _effort(looks[0], ()))


def _effort(sides: Sides, twins: Collection[str]) -> Effort:
    base, head = (
        tuple(each.effort._replace(twin=each.id in twins) for each in side.outcomes if each.passed)
        for side in sides
    )
    return Effort(base, head)


def _needs_no_model(base: Outcome, head: Outcome) -> bool:
    """Whether replays alone can confirm that one conversation ended differently on the two sides.

    If the model was shown a stale value, a live one might have done otherwise. That is ruled out
    only where controls excuse the value, and the failure is in what the graders ran.
    """
    replay, failed = head.replay, head if base.passed else base
    return not replay or not (replay.ignored or (replay.forgiven and not failed.failed_commands))
