"""Records and cells in memory, for tests that need neither a repository nor a store."""

from datetime import UTC, datetime, timedelta

from ci_evals.model.cell import Cell
from ci_evals.model.eval import Eval, Step
from ci_evals.model.plan import Target
from ci_evals.model.trial import Attempt, Grade, History
from ci_evals.model.variant import Limits, Variant

FINGERPRINT, OTHER_FINGERPRINT = "a" * 32, "b" * 32
LIMITS = Limits(600)


def _stamp(number):
    """Returns an id and a time, both of which grow with `number`."""
    time = datetime(2026, 1, 1, tzinfo=UTC) + timedelta(seconds=number)
    return f"{time:%Y%m%dT%H%M%S}-{number:08x}", time


def target(**fields):
    prints = dict.fromkeys(("attempt_fingerprint", "grade_fingerprint"), FINGERPRINT)
    return Target(**prints | {"runs": 1, "limits": LIMITS} | fields)


def attempt(number=0, **fields):
    id, time = _stamp(number)
    names = {"experiment": "a", "variant": "a", "eval": "hello", "agent": "noop", "sandbox": "host"}
    usual = {"fingerprint": FINGERPRINT, "slot": 1, "limits": LIMITS, "ending": "finished"}
    return Attempt(id=id, started_at=time, **names | usual | fields)


def grade(status, number=0, **fields):
    id, time = _stamp(number)
    return Grade(id=id, graded_at=time, status=status, **{"fingerprint": FINGERPRINT} | fields)


def history(outcome, number=0, **fields):
    """Returns an attempt whose `outcome` is a grade's status, "ungraded", or another ending."""
    if outcome in ("passed", "failed", "error"):
        return History(attempt(number, **fields), (grade(outcome, number),))
    ending = "finished" if outcome == "ungraded" else outcome
    return History(attempt(number, ending=ending, **fields))


def histories(*rows):
    """Returns attempts, earliest first. A row is an outcome, alone or with the attempt's fields."""
    pairs = ((row, {}) if isinstance(row, str) else row for row in rows)
    return [history(outcome, number, **fields) for number, (outcome, fields) in enumerate(pairs)]


def cell(variant="a", eval="hello", **eval_fields):
    return Cell(
        Variant(variant, variant, (), "noop", LIMITS),
        Eval(name=eval, folder=f"evals/{eval}", steps=(Step(""),), **eval_fields),
    )
