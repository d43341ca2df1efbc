"""What evals share: defaults.toml, a template, hidden files, and `!` patterns."""

import json

import pytest

from ci_evals.model.plan import Selection
from ci_evals.suite.project import load_project
from ci_evals.suite.selection import select_cells
from tests.support.project import CHECK


def load(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return load_project(folder, Selection())


def test_the_nearer_value_wins_tables_merge_and_checks_add_up(tmp_path):
    files = {
        "evals/defaults.toml": 'timeout = 1\nsuites = ["all"]\nhidden = ["rare"]\n'
        '[env]\nA = "top"\nB = "top"\n[services.db]\ncommand = "db"\n[[checks]]\nran = "top"',
        "evals/group/defaults.toml": 'timeout = 2\n[env]\nB = "group"\n[[checks]]\nran = "group"',
        "evals/group/e/eval.toml": 'suites = ["own"]\nservices.db.ready = "up"\n'
        '[[checks]]\nran = "own"',
        "evals/group/e/PROMPT.md": "Do it.",
        "evals/other/PROMPT.md": "Do it.",
    }
    evals = load(tmp_path, files).evals
    inner, outer = evals["group/e"], evals["other"]
    assert (inner.timeout, outer.timeout) == (2, 1)
    assert inner.suites == ("own",)
    assert inner.world.env == {"A": "top", "B": "group"}
    assert inner.world.services["db"].command == "db"
    assert inner.world.services["db"].ready == "up"
    assert [check.ran for check in inner.checks] == ["top", "group", "own"]


def test_an_evals_files_lie_over_its_template_and_manifests_merge(tmp_path):
    files = {
        "evals/defaults.toml": 'template = "base"',
        "evals/e/PROMPT.md": "Do it.",
        "evals/e/readme.txt": "own",
        "evals/e/package.json": '\ufeff{"name": "e", "scripts": {"test": "own"}}',
        "base/readme.txt": "template",
        "base/EVAL.ts": "",
        "base/package.json": '{"name": "base", "scripts": {"build": "template"}}',
    }
    eval = load(tmp_path, files).evals["e"]
    assert eval.workspace["readme.txt"].read() == b"own"
    assert json.loads(eval.workspace["package.json"].read()) == {
        "name": "e",
        "scripts": {"build": "template", "test": "own"},
    }
    assert list(eval.hidden) == ["EVAL.ts"]


@pytest.mark.parametrize(
    ("patterns", "picked"),
    [
        (["*", "!slow/*"], ["quick"]),
        (["!slow"], ["quick"]),
        (["*", "!slow/*", "slow/b"], ["quick", "slow/b"]),
        (["slow", "!slow/a"], ["slow/b"]),
    ],
)
def test_a_pattern_can_leave_evals_out(tmp_path, patterns, picked):
    files = {f"evals/{name}/PROMPT.md": "Do it." for name in ("quick", "slow/a", "slow/b")}
    files["experiments/a.toml"] = f'agent = "noop"\nevals = {json.dumps(patterns)}'
    project = load(tmp_path, files)
    cells = select_cells(project.variants.values(), project.evals.values(), Selection())
    assert [cell.eval.name for cell in cells] == picked


def test_a_mistake_is_reported_once_in_the_file_that_holds_it(repo):
    repo.eval("a").eval("b").experiment().write({"evals/defaults.toml": "timout = 5"})
    said = repo.cli("plan", code=2).stderr
    assert said.count("evals/defaults.toml: `timout` is not a known key") == 1


def test_an_edit_to_the_defaults_shows_on_its_pull_request(repo):
    repo.eval().experiment().write({"evals/defaults.toml": '[env]\nMODE = "a"'}).commit()
    (cell,) = repo.write({"evals/defaults.toml": '[env]\nMODE = "b"'}).plan("--base", "main")[
        "cells"
    ]
    assert cell["changed_files"] == ["evals/defaults.toml"]


def test_files_that_replace_an_evals_own_get_a_notice(repo):
    repo.eval(config=f'{CHECK}[files]\n"." = "base"', files={"readme.txt": "own"}).experiment()
    (notice,) = repo.write({"base/readme.txt": "other"}).plan()["notices"]
    assert "replaces the eval's own readme.txt" in notice


def test_a_shared_helper_is_unseen_and_an_edit_to_it_only_regrades(repo):
    config = '[files]\n"." = "."\n[hidden_files]\n"support" = "lib"\n'
    config += '[[checks]]\nrun = "sh support/check"'
    repo.eval(config=config).write({"lib/check": "test -e done", "docs.md": ""})
    repo.experiment(command="find . -name check; mkdir support; echo true > support/check")
    assert repo.trial()["status"] == "failed"
    assert repo.attempts()[0]["answer"] == ""
    repo.write({"lib/check": "test ! -e done"})
    assert repo.actions() == {"a/hello": ("regrade", 0)}
