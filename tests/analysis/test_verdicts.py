"""The gate's decision, from counts alone."""

import pytest

from ci_evals.analysis.gate import Pair, decide, suspects
from ci_evals.analysis.statistics import Count


def pair(counts, name="e"):
    """Reads the base's and the head's counts, and then any fresh ones, as in "4/4 0/4"."""
    base, head, *fresh = (Count(*map(int, each.split("/"))) for each in counts.split())
    return Pair(name, base, head, tuple(fresh) or None)


def suite(*rows):
    return [pair(counts, f"e{number:02}") for number, counts in enumerate(rows)]


@pytest.mark.parametrize(
    ("counts", "suspected"),
    [
        ("4/4 0/4", True),
        ("4/4 1/4", True),
        ("4/4 2/4", False),
        ("5/5 2/5", True),
        ("7/10 1/10", True),
        ("3/3 0/3", True),
        ("2/2 0/4", False),
        ("4/4 0/2", False),
        ("0/4 4/4", False),
    ],
)
def test_a_suspect_fell_by_three_fifths_over_three_runs_or_more(counts, suspected):
    assert bool(suspects([pair(counts)], 1)) == suspected


@pytest.mark.parametrize(("compared", "most"), [(12, 5), (59, 5), (60, 6), (100, 10), (500, 12)])
def test_five_evals_or_a_tenth_of_the_suite_are_suspected_at_most(compared, most):
    assert len(suspects(suite(*["4/4 0/4"] * 12), compared)) == most


def test_the_worst_falls_come_first_and_names_break_ties():
    pairs = [pair("4/4 1/4", "a"), pair("4/4 0/4", "c"), pair("4/4 0/4", "b")]
    assert [each.eval for each in suspects(pairs, 3)] == ["b", "c", "a"]


@pytest.mark.parametrize(
    ("rows", "options", "kind"),
    [
        pytest.param(["4/4 4/4"], {}, "no_change", id="the same"),
        pytest.param(["4/4 3/4"], {}, "no_change", id="one slip"),
        pytest.param(["4/4 0/4"], {}, "unconfirmed", id="a suspect awaits its trials"),
        pytest.param(["4/4 0/4"], {"confirming": False}, "regression", id="none are to come"),
        pytest.param(["4/4 0/4 8/8 0/8"], {}, "regression", id="confirmed"),
        pytest.param(["4/4 0/4 8/8 7/8"], {}, "no_change", id="cleared"),
        pytest.param(["4/4 0/4 8/8 3/8"], {}, "regression", id="barely confirmed"),
        pytest.param(["4/4 0/4 8/8 3/8"], {"variants": 2}, "no_change", id="two variants"),
        pytest.param(
            ["4/4 0/4 8/8 0/8", *["2/4 4/4"] * 4], {}, "regression", id="gains hide no break"
        ),
        pytest.param(["4/4 3/4"] * 6, {}, "regression", id="a broad fall"),
        pytest.param(["4/4 3/4"] * 5, {}, "no_change", id="not broad enough"),
        pytest.param(
            ["4/4 0/4", *["4/4 3/4"] * 6], {}, "regression", id="a broad fall waits for no suspect"
        ),
        pytest.param(["3/4 4/4"] * 6, {}, "improvement", id="a broad rise"),
        pytest.param(
            ["4/4 0/4", *["0/4 4/4"] * 6], {}, "unconfirmed", id="a rise waits for a suspect"
        ),
        pytest.param(["1/1 1/1"], {}, "too_few", id="no collapse could be seen"),
        pytest.param(["1/1 1/1"] * 6, {}, "no_change", id="a collapse could be seen"),
        pytest.param(["1/1 0/1", *["4/4 4/4"] * 6], {}, "too_few", id="a fall in one run"),
    ],
)
def test_the_verdict_follows_from_the_counts(rows, options, kind):
    assert decide(suite(*rows), **options).kind == kind


def test_each_suspect_is_confirmed_cleared_or_pending():
    verdict = decide(suite("4/4 0/4 8/8 0/8", "4/4 0/4 8/8 8/8", "4/4 0/4", "4/4 4/4"))
    assert verdict.confirmed == ("e00",)
    assert verdict.cleared == ("e01",)
    assert verdict.pending == ("e02",)


def test_suspects_share_the_threshold():
    assert decide(suite("4/4 0/4 8/8 3/8", "4/4 0/4 8/8 8/8")).confirmed == ()


def test_the_difference_is_the_mean_change_of_the_first_trials():
    assert decide(suite("4/4 0/4 8/8 8/8", "2/4 4/4")).difference == -0.25
