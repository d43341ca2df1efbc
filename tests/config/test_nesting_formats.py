"""Deeply nested JSON, YAML and TypeScript are refused by name, as TOML is."""

import pytest

from ci_evals.config.event import current_event
from ci_evals.config.text import read_json
from ci_evals.errors import UsageError
from ci_evals.formats.harbor.compose import load_compose
from ci_evals.model.listing import file_of
from ci_evals.workspace.manifests import install_commands, shared_install

REFUSAL = ": is nested more than 100 levels deep"


@pytest.fixture(params=[150, 600, 100_000])
def deep(request):
    return "[" * request.param + "]" * request.param


def test_the_limit_is_100_levels():
    assert read_json("[" * 100 + "1" + "]" * 100, "a.json")
    with pytest.raises(UsageError, match=REFUSAL):
        read_json("[" * 101 + "]" * 101, "a.json")


def test_a_compose_file(deep):
    with pytest.raises(UsageError, match=f"compose.yaml{REFUSAL}"):
        load_compose(file_of("compose.yaml", f"services: {deep}".encode()), {})


def test_yaml_aliases_are_not_expanded():
    lines = [f"x{n + 1}: &a{n + 1} [*a{n}, *a{n}]" for n in range(80)]
    text = "\n".join(["x0: &a0 []", *lines, "services: {main: {user: me}}"])
    assert load_compose(file_of("compose.yaml", text.encode()), {}).user == "me"


def test_a_package_json_in_a_plan(repo, deep):
    repo.eval().experiment().write({"evals/hello/package.json": f'{{"dependencies": {deep}}}'})
    assert f"evals/hello/package.json{REFUSAL}" in repo.cli("plan", code=2).stderr


@pytest.mark.parametrize("name", ["package.json", "package-lock.json"])
def test_a_manifest_that_is_installed(name, deep):
    texts = {"package.json": '{"dependencies": {"a": "1"}}', name: f'{{"packages": {deep}}}'}
    with pytest.raises(UsageError, match=f"app/{name}{REFUSAL}"):
        shared_install({k: file_of(f"app/{k}", text.encode()) for k, text in texts.items()})


def test_an_agents_manifest_is_left_to_the_installer(deep):
    paths = ["package.json", "pnpm-lock.yaml"]
    assert "pnpm install" in install_commands(paths, lambda _: deep.encode())[-1]


@pytest.mark.parametrize("file", ["set/questions.jsonl", "evals.json"])
def test_questions_and_cases(repo, file, deep):
    files = {"SKILL.md": "Hi", "evals/set/a.py": "", f"evals/{file}": deep}
    message = repo.experiment().write(files).cli("plan", code=2).stderr
    assert f"evals/{file}{REFUSAL}" in message.replace(", line 1", "")


def test_the_event_file(tmp_path, deep):
    (path := tmp_path / "event.json").write_text(f'{{"pull_request": {deep}}}')
    with pytest.raises(UsageError, match=f"event.json{REFUSAL}"):
        current_event({"GITHUB_EVENT_NAME": "push", "GITHUB_EVENT_PATH": str(path)})


def test_an_imported_experiment(repo, deep):
    repo.eval().write({"old/experiments/x.ts": f"export default {{ evals: {deep} }}"})
    assert f"experiments/x.ts{REFUSAL}" in repo.cli("import", "old", code=2).stderr
