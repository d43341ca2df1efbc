import random
from dataclasses import replace
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ci_evals.config.settings import Settings
from ci_evals.model.cell import Cell
from ci_evals.model.checks import RunCheck
from ci_evals.model.digest import digest, digest_with_listing
from ci_evals.model.eval import Checkout, Eval, Evidence, Step
from ci_evals.model.listing import SharedListing, file_of
from ci_evals.model.variant import Limits, McpServer, Pricing, Provider, Variant
from ci_evals.model.world import World
from ci_evals.suite.fingerprints import Fingerprinter
from tests.support import records

FILE = file_of("a", b"a")
EVAL = Eval(
    name="e",
    folder="evals/e",
    steps=(Step("Do it.", (RunCheck(run="true"),)),),
    workspace={"a": FILE},
)
VARIANT = Variant(
    "v", "v", ("v.toml",), "codex", Limits(600), provider=Provider("p", {}, ()), model="m"
)


def fingerprints(eval=None, variant=None):
    cell = Cell(replace(VARIANT, **variant or {}), replace(EVAL, **eval or {}))
    target = Fingerprinter(Settings()).target(cell)
    return SimpleNamespace(attempt=target.attempt_fingerprint, grade=target.grade_fingerprint)


def changed(**edits):
    before, after = fingerprints(), fingerprints(**edits)
    return [name for name in ("attempt", "grade") if getattr(before, name) != getattr(after, name)]


@pytest.mark.parametrize(
    ("owner", "edits", "expected"),
    [
        (
            "eval",
            {
                "steps": (Step("Do it!", EVAL.graders),),
                "files": {"b": FILE},
                "image": "x",
                "setup": (),
                "root": True,
            }
            | {"world": World(allow_hosts=["a.com"]), "grade": "in-place", "one_turn": True},
            ["attempt"],
        ),
        (
            "variant",
            {"agent": "gemini", "agent_version": "1", "command": "x", "model": "n", "effort": "low"}
            | {"provider": Provider("q", {}, ()), "system_prompt": "x", "temperature": 0.0}
            | {"max_tokens": 9, "setup": ("x",), "image": "x", "files": {"b": FILE}}
            | {"mcp_servers": {"n": McpServer(command="x")}},
            ["attempt"],
        ),
        (
            "eval",
            {
                "hidden": {"EVAL.ts": FILE},
                "steps": (Step(EVAL.prompt, (RunCheck(run="true", stdout=""),)),),
            },
            ["grade"],
        ),
        ("variant", {"scripts": ("build",)}, ["grade"]),
        (
            "eval",
            {"name": "f", "folder": "x", "suites": ("s",), "solution": {"a": FILE}, "timeout": 5},
            [],
        ),
        (
            "variant",
            {"name": "w", "runs": 4, "label": "x", "tier": 2, "limits": Limits(5, 5, 5)}
            | {
                "pricing": Pricing(input=1, output=1),
                "provider": Provider("p", {"chat": "x"}, ("K",)),
            }
            | {"judge": VARIANT.caller},
            [],
        ),
    ],
)
def test_each_input_changes_its_own_fingerprint(owner, edits, expected):
    assert {key: changed(**{owner: {key: value}}) for key, value in edits.items()} == dict.fromkeys(
        edits, expected
    )


def test_a_questions_checkout_is_of_its_attempt_and_its_evidence_of_its_grade():
    def target(checkout=None, **evidence):
        steps = (Step("Why?", (Evidence(**evidence),)),)
        question = replace(EVAL, steps=steps, keeps="answer", checkout=checkout)
        return Fingerprinter(Settings()).target(Cell(VARIANT, question))

    plain, moved = target(), target(checkout=Checkout("r", "v1"))
    stricter = target(required_paths=["a"])
    assert moved.attempt_fingerprint != plain.attempt_fingerprint
    assert moved.grade_fingerprint == plain.grade_fingerprint
    assert stricter.attempt_fingerprint == plain.attempt_fingerprint
    assert stricter.grade_fingerprint != plain.grade_fingerprint


def test_the_judge_counts_only_where_it_is_used():
    one, other = (
        fingerprints({"judged": True}, {"judge": replace(VARIANT, model=m).caller}) for m in "ab"
    )
    assert (one.attempt == other.attempt, one.grade == other.grade) == (True, False)


# Small alphabets, so that names and contents which run together come up.
trees = st.dictionaries(
    st.text("ab\n", min_size=1, max_size=2),
    st.tuples(
        st.sampled_from([b"", b"a", b"\xff", b"\xfe"]),
        st.sampled_from(["file", "executable", "link"]),
    ),
    max_size=3,
)


@given(st.lists(trees, min_size=2, max_size=12))
def test_two_trees_share_a_fingerprint_only_if_they_are_equal(many):
    def of(tree, order):
        files = {
            path: replace(file_of(str(order), c), mode=m)
            for path, (c, m) in list(tree.items())[::order]
        }
        return fingerprints({"workspace": files}).attempt

    for one in many:
        assert [of(one, 1) == of(other, -1) for other in many] == [one == other for other in many]


@pytest.mark.parametrize("seed", range(30))
def test_a_shared_listing_has_the_digest_of_a_plain_one(seed):
    generator = random.Random(seed)
    names = ["a", "a/b", "a/b/c", "a.b", "b/é", 'q"', "z/z", "z/\U0001f600", "z/\uffff", "0"]

    def listing(kind):
        picked = generator.sample(names, generator.randrange(7))
        return kind((name, file_of(name, generator.randbytes(2))) for name in picked)

    own, files, extra = listing(dict), listing(SharedListing), listing(SharedListing)
    made = replace(records.cell().eval, workspace=own, files=files)
    cell = Cell(replace(records.cell().variant, files=extra), made)
    whole = {}
    for layer in (own, files, extra):
        clashes = lambda a, b: f"{a}/".startswith(f"{b}/") or b.startswith(f"{a}/")  # noqa: E731
        whole = {k: v for k, v in whole.items() if not any(clashes(k, e) for e in layer)} | layer
    assert cell.workspace() == whole
    plain = {"prompt": "x"} | ({"workspace": whole} if whole else {})
    assert digest_with_listing({"prompt": "x"}, "workspace", cell.workspace_parts()) == digest(
        plain
    )
