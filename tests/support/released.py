"""An earlier release, installed from this repository's history, and a workflow that it wrote."""

import ast
import json
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
import yaml

from tests.support.github_server import TOKEN
from tests.support.jobs import Run
from tests.support.model_server import KEY
from tests.support.project import ROOT, Repo, clean_environment

# Each released commit, with the format of the store that it writes.
RELEASES = {
    "89224c27b5544b911e452acd3b0152877b6ef277": 1,
    "282f6eb0700f707d64598f4f3e526223d8a479fb": 2,
}

PLUG_IN_MODULES = (
    *("ci_evals.agents.protocol", "ci_evals.agents.transcript"),
    *("ci_evals.sandbox.protocol", "ci_evals.sandbox.tools", "ci_evals.errors"),
)


def user(folder, more):
    """An empty repository, with a home and a cache of its own."""
    (folder / "home").mkdir(parents=True)
    return Repo(folder / "repo", clean_environment(folder / "home", folder / "cache") | more)


def install_plug_in(site, group, name, source, attribute=None):
    """Puts a module and its entry point in a folder for PYTHONPATH, as pip would."""
    target = f"{name}:{attribute}" if attribute else name
    files = {
        f"{name}.py": source,
        f"{name}-1.dist-info/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: 1\n",
        f"{name}-1.dist-info/entry_points.txt": f"[{group}]\n{name} = {target}\n",
    }
    return Repo(site, {}).write(files).root


def python(repo, *arguments):
    """Runs the test's interpreter in that repository, and returns what it printed."""
    done = subprocess.run(
        [sys.executable, *arguments], cwd=repo.root, env=repo.env, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


class Release:
    """It borrows the test's interpreter and dependencies, so installing it downloads nothing."""

    def __init__(self, commit, folder):
        self.format = RELEASES[commit]
        self.source, self.installed = folder / "source", folder / "installed"
        self.environment = {"PYTHONPATH": str(self.installed)}
        git = ["git", "-C", ROOT]
        if subprocess.run([*git, "cat-file", "-e", commit], capture_output=True).returncode:
            pytest.skip(f"the release {commit[:7]} isn't in this clone; run git fetch --unshallow")
        self.source.mkdir()
        archive = subprocess.check_output([*git, "archive", commit])
        subprocess.run(["tar", "-x", "-C", self.source], input=archive, check=True)
        pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-cache-dir"]
        offline = ["--no-index", "--no-deps", "--no-build-isolation", "--disable-pip-version-check"]
        subprocess.run([*pip, *offline, "--target", self.installed, self.source], check=True)

    def examples(self):
        """The Python blocks of its manual."""
        pages = [self.source / "README.md", *sorted(self.source.glob("docs/*.md"))]
        text = "\n".join(page.read_text() for page in pages)
        return re.findall(r"^```python\n(.*?)^```", text, re.M | re.S)

    def public_names(self):
        """What its manual imports, its API's functions, and all that plug-ins are offered."""
        names = set()
        for node in ast.walk(ast.parse("\n".join(self.examples()))):
            if isinstance(node, ast.ImportFrom):
                names |= {f"{node.module}:{each.name}" for each in node.names}
        for node in self._statements("ci_evals.api"):
            if isinstance(node, ast.FunctionDef):
                names.add(f"ci_evals.api:{node.name}")
        for module in PLUG_IN_MODULES:
            for node in self._statements(module):
                names |= {f"{module}:{name}" for name in _defined_by(node)}
        return sorted(name for name in names if ":_" not in name)

    def _statements(self, module):
        path = self.installed.joinpath(*module.split("."))
        file = path / "__init__.py" if path.is_dir() else path.with_suffix(".py")
        return ast.parse(file.read_text()).body


def _defined_by(node):
    match node:
        case ast.FunctionDef(name=name) | ast.ClassDef(name=name):
            return [name]
        case ast.Assign(targets=[ast.Name(id=name)]) | ast.AnnAssign(target=ast.Name(id=name)):
            return [name]
    return []


def since_format(number):
    """Limits a test that takes `release` to the releases that write this format or a later one."""
    commits = [commit for commit, format in RELEASES.items() if format >= number]
    return pytest.mark.parametrize("release", commits, indirect=True, ids=lambda each: each[:7])


class Workflow:
    """Runs a workflow's own `run:` steps, with the present ci-evals, and stops at any failure.

    It stands in for the actions that they use, and for the step that installs ci-evals.
    """

    def __init__(self, text, repo, github):
        self._jobs, self._repo, self._github = yaml.safe_load(text)["jobs"], repo, github
        self._bin = Path(tempfile.mkdtemp(dir=github.folder))
        program = self._bin / "ci-evals"
        program.write_text(f'#!/bin/sh\nexec {shlex.quote(sys.executable)} -m ci_evals "$@"\n')
        program.chmod(0o755)

    def run(self, event):
        """Returns the names of the jobs that weren't skipped."""
        run, ran = Run(self._repo, self._github, event), []
        known = {
            f"github.{name}": event[f"GITHUB_{name.upper()}"]
            for name in ("event_name", "ref", "sha", "run_id", "run_attempt")
        }
        known |= {"github.token": TOKEN, "secrets.OPENAI_API_KEY": KEY}
        for name, job in self._jobs.items():
            if not _evaluate(job.get("if", "always()"), known):
                known[f"needs.{name}.result"] = "skipped"
                continue
            matrix = job.get("strategy", {}).get("matrix")
            for row in _evaluate(matrix, known)["include"] if matrix else [{}]:
                own = known | {f"matrix.{key}": value for key, value in row.items()}
                self._run_job(job, run, own)
            for key, value in job.get("outputs", {}).items():
                known[f"needs.{name}.outputs.{key}"] = _expand(value, own)
            known[f"needs.{name}.result"] = "success"
            ran.append(name)
        return ran

    def _run_job(self, job, run, known):
        checkout, temp = run.checkout(), Path(tempfile.mkdtemp(dir=self._github.folder))
        (temp / "bundles").mkdir()
        known["runner.temp"] = str(temp)
        # A step has only the secrets that the workflow hands it.
        env = {name: value for name, value in checkout.env.items() if value not in (KEY, TOKEN)}
        env |= {
            "PATH": f"{self._bin}:{env['PATH']}",
            "RUNNER_TEMP": str(temp),
            "CI_EVALS_CACHE": str(temp / "cache"),
        }
        for number, step in enumerate(job["steps"]):
            if not _evaluate(step.get("if", "always()"), known):
                continue
            if "uses" in step:
                _move_artifacts(step["uses"], _expanded(step.get("with", {}), known), run.artifacts)
            elif "$CI_EVALS_SOURCE" not in step["run"]:
                output = temp / f"output-{number}"
                output.touch()
                done = subprocess.run(
                    ["bash", "-e", "-c", step["run"]],
                    cwd=checkout.root,
                    env=env | _expanded(step.get("env", {}), known) | {"GITHUB_OUTPUT": output},
                    capture_output=True,
                    text=True,
                )
                assert done.returncode == 0, f"{step['run']}\n{done.stdout}\n{done.stderr}"
                known[f"steps.{step.get('id')}.outcome"] = "success"
                for key, value in re.findall(r"^(\w+)=(.*)", output.read_text(), re.M):
                    known[f"steps.{step.get('id')}.outputs.{key}"] = value


def _move_artifacts(action, inputs, artifacts):
    if action.startswith("actions/upload-artifact@"):
        shutil.copytree(inputs["path"], artifacts / inputs["name"])
    elif action.startswith("actions/download-artifact@"):
        for each in artifacts.glob(inputs.get("name") or inputs["pattern"]):
            shutil.copytree(each, inputs["path"], dirs_exist_ok=True)


def _evaluate(expression, known):
    """One of Actions' expressions, by way of Python's. What isn't known is empty."""
    words = {"&&": " and ", "||": " or ", "!": " not ", "always()": "True", "cancelled()": "False"}

    def translate(found):
        if found["name"]:
            return repr(known.get(found["name"], ""))
        return words.get(found[0], found[0])

    bare = expression.removeprefix("${{").removesuffix("}}")
    source = re.sub(r"'[^']*'|&&|\|\||!=?|\w+\(\)|(?P<name>\w+(\.[\w-]+)+)", translate, bare)
    return eval(source.strip(), {"fromJSON": json.loads})


def _expand(text, known):
    def fill(found):
        value = _evaluate(found[0], known)
        return value if isinstance(value, str) else json.dumps(value)

    return re.sub(r"\$\{\{.*?\}\}", fill, str(text))


def _expanded(table, known):
    return {name: _expand(value, known) for name, value in table.items()}
