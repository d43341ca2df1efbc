"""Every kind of eval, with every key, is planned as a release planned it."""

import re
import tomllib

import pytest

from tests.releases.documents import changed_values, config_keys, leaves, printed
from tests.releases.every_key import EDITS, PROJECT
from tests.support.project import Repo
from tests.support.released import since_format, user

pytestmark = [since_format(2), pytest.mark.slow]

KEYS = ("action", "trials", "change", "changed_files", "tier", "target", "base", "before")


@pytest.fixture
def new(tmp_path):
    repo = user(tmp_path, {})
    repo.git("init", "-q", "-b", "main")
    repo.write(PROJECT).commit()
    return repo


@pytest.fixture
def old(release, new):
    return Repo(new.root, new.env | release.environment)


def planned(repo, *flags):
    """Each cell's fingerprints, limits and work, by its name."""
    plan, cells = repo.plan(*flags), {}
    for side in ("cells", "base_cells"):
        for cell in plan[side]:
            # It moves at midnight, which may fall between two plans.
            for target in filter(None, (cell["target"], cell["base"], cell["before"])):
                del target["replay_since"]
            cells[f"{side} {cell['variant']}/{cell['eval']}"] = {key: cell[key] for key in KEYS}
    return cells


def assert_planned_alike(old, new, *flags):
    then, now = planned(old, *flags), planned(new, *flags)
    assert then
    assert sorted(now) == sorted(then)
    assert changed_values(then, now) == {}
    return then


def test_every_cell_keeps_its_fingerprints(old, new):
    cells = assert_planned_alike(old, new)
    kinds = (
        "full",
        "vercel",
        "cloned/where",
        "harbor/composed",
        "greeter/typed",
        "plug-in/must-not",
    )
    assert {f"cells plain/{each}" for each in kinds} <= cells.keys()
    assert any(name.startswith("cells plain/greeter/trigger-") for name in cells)
    assert_planned_alike(old, new, "--eval", "cloned", "--ref", "v3")


@pytest.mark.parametrize("edit", EDITS)
def test_an_edit_selects_the_same_cells(old, new, edit):
    new.write(EDITS[edit]).commit()
    assert_planned_alike(old, new, "--base", "HEAD^")


@pytest.mark.parametrize("kind", ["eval", "experiment"])
def test_the_project_has_every_key_that_the_release_knew(old, kind):
    schema = printed(old, "schema", kind)
    known = {each for each in config_keys(schema, schema, "") if " takes " not in each}
    files = {"eval": r".*/(eval|defaults)\.toml", "experiment": "experiments/.*"}[kind]
    configs = (tomllib.loads(text) for name, text in PROJECT.items() if re.fullmatch(files, name))
    used = {re.sub(r"\[\d+]", "[]", path) for each in configs for path in leaves(each)}
    # A schema has `*` where a user picks the name.
    patterns = {each: re.escape(each).replace(r"\*", ".+") for each in known}
    unused = [key for key, like in patterns.items() if not any(re.fullmatch(like, e) for e in used)]
    assert (len(known) > 20, sorted(unused)) == (True, [])
