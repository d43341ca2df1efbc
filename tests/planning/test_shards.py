"""Dividing the work among jobs, and the budget with it."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ci_evals.errors import UsageError
from ci_evals.planning.shards import MOST_SHARDS, CellGroup, describe_shards, make_shards
from tests.support.records import cell

HOUR = 3600


def group(variant="a", *, image=None, cost=0.0, trials=1, **fields):
    return CellGroup([cell(variant, image=image)], [cost], paid_trials=trials, **fields)


def budgets(budget, groups):
    """Returns each group's share when it has a shard to itself."""
    shards = [(str(number), [each]) for number, each in enumerate(groups)]
    return [each.budget_usd for each in describe_shards(shards, budget)]


@pytest.mark.parametrize(
    ("count", "times", "sizes"),
    [
        pytest.param(0, {}, [], id="no work"),
        pytest.param(4, {"seconds": HOUR / 4}, [4], id="a quarter of an hour, four at once"),
        pytest.param(4, {"seconds": HOUR / 4 + 1}, [2, 2], id="just over"),
        pytest.param(6, {"seconds": HOUR / 2}, [2, 2, 2], id="three shards' worth"),
        pytest.param(2, {"seconds": 9 * HOUR}, [1, 1], id="a group is never split"),
        pytest.param(4, {"worst_seconds": 5 * HOUR}, [2, 2], id="timeouts could outlast the job"),
    ],
)
def test_a_variant_gets_as_many_shards_as_its_time_needs(count, times, sizes):
    shards = make_shards([group(**times) for _ in range(count)])
    assert [len(part) for _, part in shards] == sizes


@pytest.mark.parametrize(
    ("variants", "ids"),
    [
        (["a", "b", "a"], ["a-1", "b-1"]),
        (["a/b: c"], ["a-b-c-1"]),
        (["a/b", "a:b"], ["a-b-1", "a-b-2"]),
        (["a", "A"], ["a-1", "A-2"]),
        (["..", "é"], ["shard-1", "shard-2"]),
        (["x" * 200], ["x" * 80 + "-1"]),
    ],
)
def test_each_variant_gets_ids_that_are_legal_and_differ_in_more_than_case(variants, ids):
    assert [name for name, _ in make_shards([group(each) for each in variants])] == ids


def test_evals_with_the_same_install_share_a_shard():
    shards = make_shards([group(image=each, seconds=HOUR / 2) for each in "xyxy"])
    assert [{each.cells[0].image for each in part} for _, part in shards] == [{"x"}, {"y"}]


def test_too_much_work_fills_the_matrix_and_loses_no_group():
    groups = [group(variant, seconds=HOUR) for variant in "ab" for _ in range(200)]
    shards = make_shards(groups)
    assert len(shards) == MOST_SHARDS
    assert [each for _, part in shards for each in part] == groups


def test_more_variants_than_a_matrix_takes_are_refused():
    with pytest.raises(UsageError, match="257 variants"):
        make_shards([group(str(number)) for number in range(MOST_SHARDS + 1)])


@pytest.mark.parametrize(("other", "estimate"), [(2.0, 3.0), (None, None)])
def test_a_shards_cost_is_known_only_if_all_of_its_parts_are(other, estimate):
    (shard,) = describe_shards([("a-1", [group(cost=1.0), group(cost=other)])], None)
    assert shard.estimated_cost_usd == estimate


@pytest.mark.parametrize(
    ("budget", "groups", "shares"),
    [
        pytest.param(None, [group(cost=1)], [None], id="no budget"),
        pytest.param(4, [group(cost=1), group(cost=3)], [1, 3], id="just enough"),
        pytest.param(8, [group(cost=1), group(cost=3)], [2, 6], id="a reserve"),
        pytest.param(2, [group(cost=1), group(cost=3)], [0.5, 1.5], id="too little"),
        pytest.param(8, [group(cost=1), group(trials=0)], [8, 0], id="a free shard"),
        pytest.param(8, [group(trials=0)], [0], id="nothing to pay for"),
        pytest.param(
            12, [group(cost=4), group(cost=4, confirmation_usd=2)], [5, 7], id="confirmation"
        ),
        pytest.param(8, [group(cost=1), group(cost=None, trials=3)], [2, 6], id="one price"),
        pytest.param(8, [group(cost=None), group(cost=None, trials=3)], [2, 6], id="no price"),
    ],
)
def test_each_shard_gets_its_estimate_and_a_part_of_the_reserve(budget, groups, shares):
    assert budgets(budget, groups) == pytest.approx(shares)


cents = st.integers(0, 100_000).map(lambda each: each / 100)


@given(cents, st.lists(st.tuples(st.none() | cents, st.integers(1, 50), cents), min_size=1))
def test_the_shares_add_up_to_the_budget(budget, rows):
    groups = [group(cost=cost, trials=n, confirmation_usd=extra) for cost, n, extra in rows]
    assert budget - 1e-6 <= sum(budgets(budget, groups)) <= budget + 1e-10
