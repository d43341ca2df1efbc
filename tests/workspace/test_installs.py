"""The clean room has the packages that the agent had, and the agent the registries it was given."""

import json

import pytest

from tests.support.tools import need


def requiring(expression, stdout, folder="."):
    run = f'cd {folder} && node -p "{expression}"'
    return f"[[checks]]\nrun = {json.dumps(run)}\nstdout = {json.dumps(stdout + chr(10))}\n"


@pytest.fixture
def npm(repo):
    need("bubblewrap", "npm", "registries")
    return repo


def test_an_agent_installs_only_with_registries_and_a_blocked_host_is_named(npm):
    npm.eval(config=requiring("require('ms')('1s')", "1000"), files={"package.json": "{}"})
    npm.experiment("closed", command="npm install ms@2.1.3; true", timeout=30)
    npm.experiment("open", extends="closed", registries=True).cli("run")
    closed, opened = (cell["trials"][0] for cell in npm.cells().values())
    assert opened["status"] == "passed", opened["reason"]
    assert (closed["status"], closed["ending"]) == ("failed", "finished")
    (host,) = closed["blocked_hosts"]
    assert f"Blocked: {host}" in "".join(closed["reason"].splitlines()[:2])


def test_what_an_agent_installs_with_pip_is_there_for_the_graders(repo):
    need("bubblewrap", "registries")
    config = "registries = true\n[[checks]]\nrun = \"python3 -c 'import first'\""
    trial = repo.eval(config=config).experiment(command="pip install first==2.0.2").trial()
    assert trial["status"] == "passed", trial["reason"]


def test_a_manifest_in_a_new_subfolder_is_installed(npm):
    npm.eval(config=requiring("require('ms')('1s')", "1000", "site"), files={"package.json": "{}"})
    site = json.dumps({"dependencies": {"ms": "2.1.3"}})
    command = (
        f"mkdir site fixture; echo '{site}' > site/package.json; echo broken > fixture/package.json"
    )
    trial = npm.experiment(command=command).trial()
    assert trial["status"] == "passed", trial["reason"]


def test_npm_workspaces_are_installed_despite_a_stray_lock_file(npm):
    files = {
        "package.json": '{"workspaces": ["web"]}',
        "pnpm-lock.yaml": "lockfileVersion: '9.0'\n",
        "web/package.json": '{"name": "web", "dependencies": {"ms": "2.1.3"}}',
    }
    npm.eval(config=requiring("require('ms')('1s')", "1000", "web"), files=files).experiment()
    assert npm.trial()["status"] == "passed"


def test_a_local_build_outlasts_a_reinstall_unless_the_agent_asks_for_another(npm):
    files = {
        "package.json": '{"dependencies": {"ms": "^2.1.0"}}',
        "sdk/package.json": '{"name": "ms", "version": "2.1.3", "main": "i.js"}',
        "sdk/i.js": "exports.local = true;",
    }
    npm.eval(config=requiring("require('ms').local", "true"), files=files)
    setup = ["cd sdk && npm pack -s && cd .. && npm install --no-save ./sdk/*.tgz"]
    npm.experiment("adds", command="npm pkg set dependencies.is-number=7.0.0", setup=setup)
    npm.experiment("pins", command="npm pkg set dependencies.ms=2.1.2", setup=setup).cli("run")
    assert [cell["passed"] for cell in npm.cells().values()] == [1, 0]
