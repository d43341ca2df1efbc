"""Taking bundles into the store, checked against the plan that they claim to answer."""

from collections.abc import Sequence
from pathlib import Path

from ci_evals.analysis.gate import CONFIRMATION_TRIALS
from ci_evals.errors import UsageError
from ci_evals.model.plan import Plan
from ci_evals.model.trial import Attempt
from ci_evals.store.bundle import Intake, add_bundle
from ci_evals.store.store import Store


def take_bundles(store: Store, bundles: Sequence[Path], plan: Plan | None) -> Intake:
    intake = Intake()
    slots: dict[str, int] = {}
    for cell in plan.cells if plan else ():
        for target in filter(None, (cell.target, cell.base)):
            slots[target.attempt_fingerprint] = max(
                target.runs, slots.get(target.attempt_fingerprint, 0)
            )

    def planned(attempt: Attempt) -> bool:
        last = slots.get(attempt.fingerprint, 0)
        if last and attempt.slot <= (CONFIRMATION_TRIALS if attempt.confirmation else last):
            return True
        intake.refused.append(f"A trial of {attempt.variant} on {attempt.eval} is not in the plan.")
        return False

    for bundle in bundles:
        # With a plan, a folder that isn't there shows up as the shard that it should have held.
        if not bundle.is_dir() and (plan is None or bundle.exists()):
            raise UsageError(f"{bundle} is not a folder. Name the --output of a `ci-evals run`.")
    for bundle in bundles:
        add_bundle(store, bundle, intake, planned if plan else None)
    return intake
