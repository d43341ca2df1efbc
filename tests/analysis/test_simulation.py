"""Seeded pull requests through the gate, as the shards and `merge` call it.

docs/statistics.md has the figures that these print.
"""

import random
from collections import Counter
from dataclasses import replace

import pytest

from ci_evals.analysis.gate import decide
from ci_evals.analysis.pairs import Confirmation, Pair, PairedCounts
from ci_evals.analysis.statistics import Count

pytestmark = pytest.mark.slow

EVALS, RUNS, PULLS = 50, 4, 1000


def draw(generator, rate, n):
    return Count(sum(generator.random() < rate for _ in range(n)), n)


def first_trials(generator, name, stored, head, forks):
    """A fork comes at the first step, so that it shares no luck with its base."""
    before = [generator.random() < stored for _ in range(RUNS)]
    after = [generator.random() < head for _ in before] if forks else before
    ends = Counter(zip(before, after, strict=True))
    matched = PairedCounts(
        ends[True, True], ends[False, False], ends[True, False], ends[False, True]
    )
    slots = {"unpaired": {}, True: {"forks": matched}, False: {"twins": matched}}[forks]
    return Pair(name, *matched.counts, **slots)


def pull_request(generator, broken=None, forking=10, scale=1, provider=1, variants=1, shards=1):
    """Returns the verdict of `merge`, and how many live trials the pull request paid for."""
    stored = [generator.betavariate(1, 0.5) for _ in range(EVALS)]
    heads = [each * scale for each in stored]
    if broken:
        stored[0], heads[0] = broken
    now = {f"e{n:02}": (stored[n] * provider, heads[n] * provider) for n in range(EVALS)}
    pairs = {
        name: first_trials(
            generator, name, stored[n], now[name][1], n < forking if forking else "unpaired"
        )
        for n, name in enumerate(now)
    }
    live = (forking or EVALS) * RUNS
    for own in (list(pairs)[at::shards] for at in range(shards)):
        options = {"variants": variants, "compared": EVALS, "running": True}
        while wanted := decide([pairs[name] for name in own], **options).wanted:
            for each in wanted:
                looks = pairs[each.eval].fresh.looks
                had = looks[-1] if looks else (Count(), Count())
                more = each.trials - had[0].scored
                new = tuple(had[at] + draw(generator, now[each.eval][at], more) for at in (0, 1))
                fresh = Confirmation((*looks, new), begun=True)
                pairs[each.eval], live = replace(pairs[each.eval], fresh=fresh), live + 2 * more
    return decide(list(pairs.values()), variants=variants).kind, live


def simulate(**conditions):
    generator = random.Random(2026)
    kinds, live = zip(*(pull_request(generator, **conditions) for _ in range(PULLS)), strict=True)
    shares = Counter({kind: count / PULLS for kind, count in Counter(kinds).items()})
    print(conditions, dict(shares), f"live trials {sum(live) / PULLS:.0f}")
    return shares, sum(live) / PULLS


def test_a_harmless_change_is_rarely_flagged_and_costs_little():
    shares, live = simulate()
    assert shares["regression"] + shares["unconfirmed"] <= 0.02
    assert shares["improvement"] + shares["drift"] <= 0.02
    assert live <= 70


@pytest.mark.parametrize("conditions", [{}, {"shards": 4}], ids=str)
def test_a_provider_that_got_worse_is_not_blamed_on_the_change(conditions):
    shares, _ = simulate(provider=0.8, **conditions)
    assert shares["regression"] + shares["unconfirmed"] <= 0.05
    assert shares["drift"] > 2 * shares["regression"]


@pytest.mark.parametrize(
    ("conditions", "least"),
    [
        ({"broken": (0.95, 0.05)}, 0.98),
        ({"broken": (0.95, 0.35)}, 0.70),
        ({"broken": (0.5, 0)}, 0.4),
        ({"broken": (0.95, 0.35), "variants": 10}, 0.45),
        ({"scale": 0.8, "forking": 0}, 0.45),
    ],
    ids=str,
)
def test_a_fall_is_caught(conditions, least):
    assert simulate(**conditions)[0]["regression"] >= least
