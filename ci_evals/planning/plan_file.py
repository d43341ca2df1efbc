"""The plan file, and matching it to the checkout that is to run it."""

import json
from dataclasses import replace
from pathlib import Path

from pydantic import ValidationError

from ci_evals.analysis.slots import cell_trials
from ci_evals.config.text import decode
from ci_evals.errors import UsageError
from ci_evals.model.cell import Cell
from ci_evals.model.plan import SCHEMA, Plan, PlannedCell, Target
from ci_evals.planning.builder import CellKey
from ci_evals.planning.scope import base_side
from ci_evals.planning.sets import SetToFill
from ci_evals.store.store import Store
from ci_evals.suite.fingerprints import Fingerprinter
from ci_evals.suite.project import Project, load_base


def adopted_folder(plan_file: Path) -> Path:
    """The folder beside a plan file that holds the earlier runs' trials which it counts on."""
    return plan_file.with_name(f"{plan_file.stem}-adopted")


def plan_text(plan: Plan) -> str:
    return plan.model_dump_json(indent=1) + "\n"


def read_plan(path: Path) -> Plan:
    """Reads a plan file, or says why it can't."""
    again = "Make it again with `ci-evals plan --output`."
    try:
        content = decode(path.read_bytes(), str(path))
        stated = json.loads(content).get("schema", SCHEMA)
        if isinstance(stated, int) and stated > SCHEMA:
            raise UsageError(
                f"{path} has schema {stated}, from a newer ci-evals. Upgrade ci-evals."
            )
        return Plan.model_validate_json(content)
    except OSError as error:
        raise UsageError(f"Could not read the plan {path}: {error.strerror}. {again}") from None
    except ValidationError as error:
        first = error.errors()[0]
        cause = f"{'.'.join(map(str, first['loc']))}: {first['msg']}"
        raise UsageError(f"{path} is not a plan ({cause}). {again}") from None
    except (ValueError, AttributeError, RecursionError):
        raise UsageError(f"{path} is not a plan: it isn't a JSON object. {again}") from None


def resolve_cells(
    project: Project, plan: Plan, cells: list[PlannedCell], store: Store
) -> dict[CellKey, SetToFill]:
    """The set that each planned cell fills, with the variant and eval that its names stand for.

    Refuses a checkout that differs from the plan's, whose results would be filed wrongly.
    """
    fingerprinter = Fingerprinter(project.settings)
    gated = plan.gate and any(each.change == "compared" for each in cells)
    base = load_base(project, plan.base) if gated and plan.base else None
    of_bases = {each.key: each.replay_from for each in plan.base_cells}
    sets = {}
    for planned in cells:
        found = _find(project, planned.variant, planned.eval)
        cell = _require_same(planned, fingerprinter, found, planned.target)
        name, seconds = " · ".join(planned.key), planned.estimated_seconds / max(1, planned.trials)
        head = SetToFill(
            name,
            cell,
            planned.target,
            planned.set,
            seconds,
            replay_from=planned.replay_from,
            changed_from=plan.base,
        )
        if base and planned.change == "compared" and (target := planned.base):
            found = _find(
                base, planned.base_variant or planned.variant, planned.base_eval or planned.eval
            )
            before = SetToFill(
                f"{name} (base)",
                _require_same(planned, fingerprinter, found and base_side(found, cell), target),
                target,
                cell_trials(store.histories(target.attempt_fingerprint), target).set,
                seconds,
                replay_from=of_bases.get(planned.key, ()),
                commit=plan.base,
            )
            head = replace(head, base=before)
        sets[planned.key] = head
    return sets


def _find(project: Project, variant: str, eval: str) -> Cell | None:
    found = project.evals.get(eval) or project.borrowed.get(eval)
    return Cell(project.variants[variant], found) if found and variant in project.variants else None


def _require_same(
    planned: PlannedCell, fingerprinter: Fingerprinter, cell: Cell | None, target: Target
) -> Cell:
    if cell:
        found = fingerprinter.target(cell)
        same = ("attempt_fingerprint", "grade_fingerprint", "limits")
        if all(getattr(found, name) == getattr(target, name) for name in same):
            return cell
    raise UsageError(
        f"The plan is out of date: `{planned.variant}` on `{planned.eval}` has changed since it "
        "was made. Run `ci-evals plan` again, or check out the commit that it was made from. If "
        "`files` names the folder that the plan is in, keep the plan elsewhere or git-ignore it."
    )
