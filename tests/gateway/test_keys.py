"""A key is never shown, and one side's refused key is not the other side's."""

from tests.support.model_server import KEY, Failure, running
from tests.support.project import SOLVE

OTHER_KEY = "sk-another-key-9876543210"


def provider(model, variable):
    return f'api = "openai"\nbase_url = "{model.url}/v1"\napi_key_env = "{variable}"\n'


def test_the_judges_key_is_scrubbed_whatever_its_variable_is_called(repo, model):
    model.script = lambda call: Failure(401, f"Incorrect API key provided: {KEY}")
    repo.env = {name: value for name, value in repo.env.items() if value != KEY}
    repo.env["GRADER"] = KEY
    repo.settings(judge={"model": "openai/gpt-5", "api_key_env": "GRADER"})
    done = repo.eval(config='[[checks]]\njudge = "It greets."\n').experiment().cli("run", code=3)
    assert "provided: [redacted]" in done.stderr
    assert KEY not in done.stdout + done.stderr + repo.everything_stored()


def test_a_key_that_only_the_base_names_is_scrubbed(repo, model):
    def script(call):
        key = call.headers["authorization"]
        return Failure(400, f"Bad request with {key}")

    model.script = script
    repo.env = {name: value for name, value in repo.env.items() if value != KEY}
    repo.env |= {"OLD": KEY, "NEW": OTHER_KEY}
    start = repo.read("ci-evals.toml")
    repo.write({"ci-evals.toml": f"{start}[providers.old]\n{provider(model, 'OLD')}"})
    repo.eval().experiment(agent="shell", models=["old/m"]).commit()
    repo.write({"ci-evals.toml": f"{start}[providers.new]\n{provider(model, 'NEW')}"})
    done = repo.experiment(agent="shell", models=["new/m"]).cli("run", "--base", "main", code=3)
    assert "Bearer [redacted]" in repo.everything_stored()
    assert KEY not in done.stdout + done.stderr + repo.everything_stored()


def test_the_bases_revoked_key_does_not_stop_the_change(repo, model):
    model.script = running(SOLVE)
    repo.env |= {"OLD": OTHER_KEY, "NEW": KEY}
    tables = f"[providers.old]\n{provider(model, 'OLD')}[providers.new]\n{provider(model, 'NEW')}"
    repo.write({"ci-evals.toml": repo.read("ci-evals.toml") + tables})
    repo.eval().experiment(agent="shell", models=["m"], provider="old", runs=3).commit()
    repo.experiment(agent="shell", models=["m"], provider="new", runs=3)
    repo.cli("run", "--base", "main", "--jobs", "1")
    assert repo.cells()["a/hello"]["passed"] == 3
