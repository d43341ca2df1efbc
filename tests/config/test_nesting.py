"""A deeply nested file is refused by name, and never exhausts the stack or the memory."""

import json

import pytest

SHAPES = {
    "arrays": lambda n: "x = " + "[" * n + "]" * n,
    "inline tables": lambda n: "x = " + "{a = " * n + "1" + "}" * n,
    "dotted key": lambda n: "a." * n + "a = 1",
    "quoted key": lambda n: "\"#\" . '.' . " * n + "a = 1",
    "inline dotted key": lambda n: "x = {" + "a." * n + "a = 1}",
    "header": lambda n: "[" + "a." * n + "a]",
    "array header": lambda n: "[[" + "a." * n + "a]]",
    "mixture": lambda n: "x = " + ("{" + "a." * 60 + "a = ") * (n // 50) + "1" + "}" * (n // 50),
}
DEEP_JSON = "[" * 100_000 + "]" * 100_000


@pytest.mark.parametrize("depth", [150, 100_000])
@pytest.mark.parametrize("shape", SHAPES)
def test_every_kind_of_nesting_is_refused(repo, shape, depth):
    repo.eval(config=SHAPES[shape](depth)).experiment()
    message = repo.cli("plan", code=2).stderr
    assert "evals/hello/eval.toml: is nested more than 100 levels deep" in message


@pytest.mark.parametrize(
    "file", ["ci-evals.toml", "ci-evals.lock", "experiments/a.toml", "evals/defaults.toml"]
)
def test_every_toml_file_is_checked(repo, file):
    settings = '[sync.up]\nrepo = "file:///nowhere"\nref = "main"\n' * (file == "ci-evals.lock")
    repo.eval().experiment().write({"ci-evals.toml": settings, file: SHAPES["arrays"](5000)})
    assert f"{file}: is nested more than" in repo.cli("plan", code=2).stderr


@pytest.mark.parametrize("form", ['"\\"{}"', "'{}'", '"""\n"{}\n""""', "'''\n''{}'''", '"x" # {}'])
def test_dots_and_brackets_in_strings_and_comments_are_not_nesting(repo, form):
    command = form.format("a." * 200 + "[" * 200)
    repo.eval().write({"experiments/a.toml": f'agent = "command"\ncommand = {command}\n'})
    assert len(repo.plan()["cells"]) == 1


def test_a_number_too_long_to_parse_is_refused(repo):
    repo.eval(config="timeout = " + "9" * 5000).experiment()
    assert "eval.toml: is not valid TOML" in repo.cli("plan", code=2).stderr


def test_a_deeply_nested_export_is_replaced_like_any_damaged_one(repo):
    repo.eval().experiment().write({"agent-results.json": DEEP_JSON}).cli("export")
    assert list(json.loads(repo.read("agent-results.json"))["results"]) == ["a"]


def test_import_names_a_deeply_nested_summary(repo):
    batch = "old/results/x/2026-01-01T00-00-00Z"
    repo.eval().experiment().write(
        {
            "old/agent-results.json": DEEP_JSON,
            f"{batch}/deep/summary.json": DEEP_JSON,
            f"{batch}/hello/summary.json": '{"totalRuns": 1, "passedRuns": 1, "meanDuration": 5}',
        }
    )
    done = repo.cli("import", "old")
    assert f"Left out {batch}/deep/summary.json" in done.stderr
    assert "Imported 1 results" in done.stdout
