import itertools
import math

import pytest
from scipy import stats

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
