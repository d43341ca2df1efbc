import itertools
import math
import random

import pytest
from scipy import stats

from ci_evals.analysis.gate import CONFIRMATION_TRIALS, Pair, decide, suspects
from ci_evals.analysis.statistics import (
    Count,
    p_fell,
    pass_all_k,
    pass_at_k,
    suite_interval,
    t_interval,
    wilson,
)

COUNTS = [Count(passed, n) for n in (1, 3, 5, 8) for passed in range(n + 1)]


def test_wilson_and_fisher_agree_with_scipy():
    for count in COUNTS:
        expected = stats.binomtest(count.passed, count.scored).proportion_ci(method="wilson")
        assert wilson(count) == pytest.approx(tuple(expected))
    for base, head in itertools.product(COUNTS, repeat=2):
        table = [[each.passed, each.scored - each.passed] for each in (head, base)]
        assert p_fell([(base, head)]) == pytest.approx(stats.fisher_exact(table, "less").pvalue)


def test_the_stratified_test_agrees_with_enumeration():
    pairs = [(Count(3, 4), Count(1, 4)), (Count(2, 5), Count(2, 3)), (Count(4, 4), Count(1, 2))]
    laws = [stats.hypergeom(a.scored + b.scored, a.passed + b.passed, b.scored) for a, b in pairs]
    outcomes = (each for each in itertools.product(range(5), repeat=3) if sum(each) <= 4)
    expected = sum(
        math.prod(law.pmf(k) for law, k in zip(laws, each, strict=True)) for each in outcomes
    )
    assert p_fell(pairs) == pytest.approx(expected)


@pytest.mark.parametrize("n", [2, 3, 4, 5, 10, 51, 400])
def test_the_t_interval_agrees_with_scipy(n):
    values = [math.sin(each) for each in range(n)]
    assert t_interval(values) == pytest.approx(
        tuple(stats.ttest_1samp(values, 0).confidence_interval())
    )


def test_pass_at_k_is_unbiased_and_undefined_past_n():
    for rate, k in itertools.product((0.2, 0.6), (1, 3, 5)):
        chances = [(stats.binom.pmf(c, 5, rate), Count(c, 5)) for c in range(6)]
        assert sum(p * pass_at_k(c, k) for p, c in chances) == pytest.approx(1 - (1 - rate) ** k)
        assert sum(p * pass_all_k(c, k) for p, c in chances) == pytest.approx(rate**k)
    assert (pass_at_k(Count(3, 5), 6), pass_all_k(Count(3, 5), 6)) == (None, None)


def test_a_perfect_score_is_never_certain():
    assert suite_interval([Count(5, 5)] * 3)[0] < 0.8


def pull_request(generator, fall, evals=50, runs=4):
    """One simulated PR through the gate: whether it is flagged, and its extra trials."""

    def draw(rate, n):
        return Count(sum(generator.random() < rate for _ in range(n)), n)

    rates = dict(enumerate(fall([generator.betavariate(1, 0.5) for _ in range(evals)])))
    pairs = {n: Pair(str(n), draw(a, runs), draw(b, runs)) for n, (a, b) in rates.items()}
    chosen = suspects(list(pairs.values()), evals)
    for each in chosen:
        fresh = tuple(draw(rate, CONFIRMATION_TRIALS) for rate in rates[int(each.eval)])
        pairs[int(each.eval)] = Pair(each.eval, each.base, each.head, fresh)
    extra = 2 * CONFIRMATION_TRIALS * len(chosen) / (evals * runs)
    return decide(list(pairs.values())).kind == "regression", extra


def simulate(fall):
    generator = random.Random(2026)
    flagged, extra = zip(*(pull_request(generator, fall) for _ in range(2000)), strict=True)
    print(f"flagged {sum(flagged) / 20:.1f}%, extra trials {sum(extra) / 20:.1f}%")
    return sum(flagged) / 2000, sum(extra) / 2000


@pytest.mark.slow
def test_an_unchanged_pull_request_is_rarely_flagged_and_costs_little_more():
    flagged, extra = simulate(lambda rates: [(each, each) for each in rates])
    # The README says 1%, to the nearest whole percent.
    assert flagged < 0.015
    # As a share of the PR's own trials. With the base's counted too, it is half of that.
    assert extra < 0.10


@pytest.mark.slow
def test_one_broken_eval_is_caught():
    flagged, _ = simulate(lambda rates: [(0.95, 0.05), *((each, each) for each in rates[1:])])
    # The README says 92%.
    assert flagged >= 0.915


@pytest.mark.slow
def test_a_broad_fall_is_caught():
    flagged, _ = simulate(lambda rates: [(each, each * 0.8) for each in rates])
    assert flagged >= 0.75
