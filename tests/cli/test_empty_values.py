"""Zero and the empty string are values: they are used or refused, never taken for "not given"."""

import shlex

import pytest

from ci_evals import api
from ci_evals.errors import UsageError


@pytest.mark.parametrize("flags", ["--temperature 0", "--temperature 1", "--models ''", "--force"])
def test_a_plan_refuses_every_override(repo, flags):
    repo.eval().experiment().cli("plan", "--output", "../plan.json")
    done = repo.cli("run", "--plan", "../plan.json", *shlex.split(flags), code=2)
    assert "A plan fixes what runs" in done.stderr
    assert not (repo.root / "results").exists()


def test_a_temperature_of_zero_overrides_the_experiment(repo):
    def fingerprint(stated, *flags):
        repo.experiment(agent="shell", models=["openai/gpt-4.1"], temperature=stated)
        return repo.plan(*flags)["cells"][0]["target"]["attempt_fingerprint"]

    repo.eval()
    assert fingerprint(1.0, "--temperature", "0") == fingerprint(0.0) != fingerprint(1.0)


@pytest.mark.parametrize(
    "command",
    [
        *("run --base", "run --ref", "run --sandbox", "run --output", "run --plan", "sync"),
        *("validate --base", "show --trial", "report --output", "init --branch"),
        *("debug hello --trial", "debug hello --experiment"),
    ],
)
def test_an_empty_value_is_refused(repo, command):
    assert "it is empty" in repo.eval().experiment().cli(*command.split(), "", code=2).stderr


def test_an_empty_list_of_models_overrides_the_variable(repo):
    repo.eval().experiment(agent="shell", models=["openai/gpt-4.1", "openai/gpt-5.5"])
    env = {"CI_EVALS_MODELS": "openai/gpt-4.1"}
    assert len(repo.plan(env=env)["cells"]) == 1
    assert len(repo.plan("--models", "", env=env)["cells"]) == 2


@pytest.mark.parametrize(
    ("keywords", "error", "message"),
    [
        ({"jobs": 0}, UsageError, "`jobs` must be at least 1"),
        ({"sandbox": ""}, UsageError, "`sandbox` is empty"),
        ({"output": ""}, UsageError, "path is empty"),
        ({"job": 2}, TypeError, "unexpected keyword argument 'job'"),
    ],
)
def test_the_api_refuses_an_empty_value_or_an_unknown_keyword(repo, keywords, error, message):
    project = api.load(repo.eval().experiment().root)
    with pytest.raises(error, match=message):
        api.run(project, **keywords)
