"""Which stored trials count for a cell."""

import pytest

from ci_evals.analysis.discarded import within_limits
from ci_evals.analysis.slots import cell_trials, graded
from ci_evals.analysis.statistics import Count
from ci_evals.model.trial import FIRST_SET, History, Spend, TrialSet
from ci_evals.model.usage import Usage
from ci_evals.model.variant import Limits, Pricing
from tests.support.records import OTHER_FINGERPRINT, attempt, grade, histories, target

FORCED, RIVAL = (TrialSet(id=id, generation=1, supersedes="first") for id in ("forced", "rival"))
FORCED_AGAIN = TrialSet(id="again", generation=2, supersedes="forced")


@pytest.mark.parametrize(
    ("outcomes", "counted"),
    [
        (["failed", "passed"], 0),
        (["passed", "failed"], 0),
        (["timeout", "passed"], 0),
        (["provider_fault", "failed", "passed"], 1),
        (["passed", "provider_fault"], 0),
        (["ungraded", "passed"], 1),
        (["error", "failed"], 1),
        (["provider_fault", "sandbox_fault"], 1),
        (["ungraded", "provider_fault"], 0),
        (["provider_fault", "ungraded"], 1),
        (["ungraded", "ungraded"], 0),
    ],
    ids=str,
)
def test_a_slot_holds_its_earliest_score_else_an_attempt_to_grade_else_its_last_error(
    outcomes, counted
):
    stored = histories(*outcomes)
    assert cell_trials(stored, target()).slots[1].attempt == stored[counted].attempt


@pytest.mark.parametrize(
    ("outcome", "in_place", "missing", "regrades"),
    [
        ("passed", False, [2], 0),
        ("failed", False, [2], 0),
        ("timeout", False, [2], 0),
        ("interrupted", False, [1, 2], 0),
        ("ungraded", False, [2], 1),
        ("error", False, [2], 1),
        ("ungraded", True, [1, 2], 0),
        ("error", True, [2], 0),
    ],
)
def test_a_slot_needs_an_attempt_only_if_its_own_can_never_be_graded(
    outcome, in_place, missing, regrades
):
    found = cell_trials(histories(outcome), target(runs=2, in_place=in_place))
    assert found.missing == missing
    assert len(found.ungraded) == regrades


@pytest.mark.parametrize(
    ("runs", "count", "complete"),
    [(1, Count(1, 1), True), (2, Count(1, 2), True), (3, Count(1, 2), False)],
)
def test_neither_errors_nor_slots_past_runs_are_scored(runs, count, complete):
    stored = histories("passed", ("failed", {"slot": 2}), ("provider_fault", {"slot": 3}))
    found = cell_trials(stored, target(runs=runs))
    assert found.count == count
    assert found.complete == complete


def test_attempts_that_fill_no_slot_are_still_paid_for():
    stored = histories("provider_fault", "failed", "passed")
    assert cell_trials(stored, target()).attempts == tuple(each.attempt for each in stored)


@pytest.mark.parametrize(
    ("sandbox", "count"),
    [(None, Count(0, 1)), ("docker", Count(1, 1)), ("bubblewrap", Count(0, 0))],
)
def test_a_named_sandbox_takes_only_its_own_trials(sandbox, count):
    stored = histories(("failed", {"sandbox": "host"}), ("passed", {"sandbox": "docker"}))
    assert cell_trials(stored, target(sandbox=sandbox)).count == count


@pytest.mark.parametrize(
    ("later", "current"),
    [
        pytest.param([], FIRST_SET, id="never forced"),
        pytest.param([("failed", {"set": FORCED})], FORCED, id="forced"),
        pytest.param([("ungraded", {"set": FORCED})], FORCED, id="forced, not yet graded"),
        pytest.param([("provider_fault", {"set": FORCED})], FIRST_SET, id="forced in an outage"),
        pytest.param(
            [("failed", {"set": FORCED, "confirmation": True})], FIRST_SET, id="confirmation"
        ),
        pytest.param(
            [("failed", {"set": FORCED_AGAIN}), ("failed", {"set": FORCED})],
            FORCED_AGAIN,
            id="the higher generation",
        ),
        pytest.param(
            [("failed", {"set": each}) for each in (FORCED, RIVAL, FORCED)],
            RIVAL,
            id="the rival that began later",
        ),
    ],
)
def test_the_set_that_was_forced_last_counts(later, current):
    assert cell_trials(histories("passed", *later), target()).set == current


def test_sets_do_not_lend_each_other_trials():
    stored = histories("passed", ("failed", {"set": FORCED, "slot": 2}))
    assert cell_trials(stored, target(runs=2)).missing == [1]
    assert cell_trials(stored, target(runs=2), FIRST_SET).missing == [2]


@pytest.mark.parametrize(
    ("grades", "counted"),
    [
        pytest.param([], None, id="none"),
        pytest.param([grade("failed", 1), grade("passed", 2)], 0, id="the earliest"),
        pytest.param([grade("passed", 2), grade("failed", 1)], 1, id="by time, not by order"),
        pytest.param([grade("error", 1), grade("passed", 2)], 1, id="a verdict after an error"),
        pytest.param([grade("passed", 1), grade("error", 2)], 0, id="an error after a verdict"),
        pytest.param([grade("error", 1), grade("error", 2)], 1, id="the latest error"),
        pytest.param([grade("passed", fingerprint=OTHER_FINGERPRINT)], None, id="other graders"),
        pytest.param([grade("failed", hit_timeout=60)], 0, id="out of the present time"),
        pytest.param([grade("failed", hit_timeout=30)], None, id="out of a former time"),
    ],
)
def test_the_earliest_verdict_of_the_present_graders_counts(grades, counted):
    trial = graded(History(attempt(), tuple(grades)), target(grader_timeout=60))
    assert trial.grade == (None if counted is None else grades[counted])


OLD = Limits(timeout=100, max_turns=10, trial_usd=2)


def spending(dollars):
    return (Spend(model="m", requests=1, usage=Usage(output=1_000_000), list_cost_usd=dollars),)


@pytest.mark.parametrize(
    ("new", "counts"),
    [
        (OLD, True),
        (Limits(200, 20, 4), True),
        (Limits(100, None, None), True),
        (Limits(50, 5, 1), True),
        (Limits(49, 10, 2), False),
        (Limits(100, 4, 2), False),
        (Limits(100, 10, 0.99), False),
    ],
    ids=str,
)
def test_a_finished_attempt_counts_under_any_limits_that_it_kept_to(new, counts):
    finished = attempt(limits=OLD, duration_s=50, turns=5, spend=spending(1))
    assert within_limits(finished, target(limits=new)) == counts


@pytest.mark.parametrize(
    ("new", "counts"),
    [(OLD, True), (Limits(100, 20, 4), True), (Limits(50, 10, 2), False)],
    ids=["unchanged", "others raised", "lowered"],
)
def test_an_attempt_that_hit_a_limit_counts_while_that_limit_stands(new, counts):
    stopped = attempt(limits=OLD, ending="timeout", duration_s=100.5)
    assert within_limits(stopped, target(limits=new)) == counts


@pytest.mark.parametrize(("price", "counts"), [(1, False), (2, True), (3, True)])
def test_an_attempt_that_was_capped_at_too_high_a_price_is_outdated(price, counts):
    capped = attempt(limits=OLD, ending="trial_usd", model="m", spend=spending(2))
    corrected = target(limits=OLD, pricing=Pricing(input=0, output=price))
    assert within_limits(capped, corrected) == counts


def test_an_outdated_attempt_leaves_its_slot_empty():
    found = cell_trials(histories(("passed", {"duration_s": 50})), target(limits=Limits(10)))
    assert found.missing == [1]
    assert found.outdated == 1


@pytest.mark.parametrize(
    ("ending", "raised"),
    [
        ("timeout", Limits(200, 10, 2)),
        ("max_turns", Limits(100, None, 2)),
        ("trial_usd", Limits(100, 10, 4)),
    ],
)
def test_raising_the_limit_that_an_attempt_hit_outdates_it(ending, raised):
    stopped = attempt(limits=OLD, ending=ending, duration_s=100, turns=10, spend=spending(2))
    assert not within_limits(stopped, target(limits=raised))
