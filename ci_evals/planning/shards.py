"""Dividing the work among matrix jobs, and the budget with it."""

import json
import math
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from ci_evals.config.text import read_json
from ci_evals.errors import UsageError
from ci_evals.model.cell import Cell
from ci_evals.model.digest import digest
from ci_evals.model.plan import Shard
from ci_evals.model.trial import total

MOST_SHARDS = 256
TRIALS_AT_ONCE = 4
"""How many trials a hosted runner is assumed to run in parallel."""
_TARGET_SECONDS = 15 * 60
# A hosted job gets six hours, and confirmation trials come on top.
_LONGEST_SECONDS = 4 * 3600


@dataclass(eq=False)
class CellGroup:
    """Cells that must share a shard, since they share trials."""

    cells: list[Cell]
    costs: list[float | None] = field(default_factory=list)
    seconds: float = 0.0
    worst_seconds: float = 0.0
    paid_trials: int = 0
    confirmation_usd: float = 0.0
    """What confirming the most expensive of them would cost."""

    def absorb(self, other: "CellGroup") -> None:
        self.cells += other.cells
        self.costs += other.costs
        self.seconds += other.seconds
        self.worst_seconds += other.worst_seconds
        self.paid_trials += other.paid_trials


def make_shards(groups: Sequence[CellGroup]) -> list[tuple[str, list[CellGroup]]]:
    """Divides each variant's groups of cells into shards, and names those."""
    by_variant = defaultdict(list)
    for group in groups:
        by_variant[group.cells[0].variant.name].append(group)
    if len(by_variant) > MOST_SHARDS:
        raise UsageError(
            f"{len(by_variant)} variants have work, and a matrix takes {MOST_SHARDS} jobs. Narrow "
            "the plan with --experiment or --model."
        )
    counts = {name: _ideal_shard_count(own) for name, own in by_variant.items()}
    while sum(counts.values()) > MOST_SHARDS:
        counts[max(counts, key=lambda name: counts[name])] -= 1
    shards = []
    numbers: Counter[str] = Counter()
    for name, own in by_variant.items():
        # An id names a job, an artifact and a folder.
        stem = re.sub(r"[^A-Za-z0-9._-]+", "-", name).strip("-.")[:80] or "shard"
        for part in _split(own, counts[name]):
            numbers[stem.lower()] += 1
            shards.append((f"{stem}-{numbers[stem.lower()]}", part))
    return shards


def _ideal_shard_count(groups: list[CellGroup]) -> int:
    likely = sum(each.seconds for each in groups) / _TARGET_SECONDS
    worst = sum(each.worst_seconds for each in groups) / _LONGEST_SECONDS
    return max(1, min(len(groups), math.ceil(max(likely, worst) / TRIALS_AT_ONCE)))


def _split(groups: list[CellGroup], count: int) -> list[list[CellGroup]]:
    """Cuts groups into `count` parts of about equal time, keeping equal installs together."""
    if count == 1:
        return [groups]
    whole = sum(each.seconds + 1 for each in groups)
    parts, before = defaultdict(list), 0.0
    for group in sorted(groups, key=lambda each: _install_key(each.cells[0])):
        parts[int((before + (group.seconds + 1) / 2) / whole * count)].append(group)
        before += group.seconds + 1
    return list(parts.values())


def _install_key(cell: Cell) -> str:
    """A key that is equal for cells which install the same dependencies."""
    files = cell.eval.workspace
    wanted: object = [files[name].digest for name in ("requirements.txt",) if name in files]
    file = files.get("package.json")
    if file and isinstance(manifest := read_json(file.read(), file.source), dict):
        wanted = [manifest.get("dependencies"), manifest.get("devDependencies")]
    return json.dumps([cell.image, wanted], sort_keys=True)


def _installs(cells: Sequence[Cell]) -> str:
    agents = {(each.variant.agent, each.variant.agent_version or "") for each in cells}
    return digest([sorted(agents), sorted(set(map(_install_key, cells)))])[:16]


def describe_shards(
    shards: Sequence[tuple[str, list[CellGroup]]], budget: float | None
) -> list[Shard]:
    budgets = _budget_shares(budget, [groups for _, groups in shards])
    return [
        Shard(
            id=name,
            variant=groups[0].cells[0].variant.name,
            estimated_cost_usd=total([cost for group in groups for cost in group.costs]),
            estimated_seconds=round(sum(group.seconds for group in groups) / TRIALS_AT_ONCE),
            budget_usd=share,
            installs=_installs([cell for group in groups for cell in group.cells]),
        )
        for (name, groups), share in zip(shards, budgets, strict=True)
    ]


def _budget_shares(
    budget: float | None, shards: Sequence[list[CellGroup]]
) -> Sequence[float | None]:
    """Divides the budget among the shards.

    Each shard gets its estimate. What is left is the reserve for retries and confirmation.
    """
    if budget is None:
        return [None] * len(shards)
    groups = [group for shard in shards for group in shard]
    priced = [group for group in groups if None not in group.costs and group.paid_trials]
    trials = sum(group.paid_trials for group in priced)
    usual = sum(total(group.costs) or 0 for group in priced) / trials if trials else 0
    # With no price to go by, trials are taken to be alike and to use the budget up.
    usual = usual or budget / max(1, sum(group.paid_trials for group in groups))
    needs = [sum(total(w.costs) or usual * w.paid_trials for w in shard) for shard in shards]
    risks = [
        need / 4 + max(group.confirmation_usd for group in shard)
        for need, shard in zip(needs, shards, strict=True)
    ]
    scale = min(1.0, budget / sum(needs)) if sum(needs) else 0.0
    spare = max(0.0, budget - sum(needs)) / (sum(risks) or 1)
    shares = (need * scale + risk * spare for need, risk in zip(needs, risks, strict=True))
    return [math.floor(share * 1e9) / 1e9 for share in shares]
