"""The manual's commands run, its configs load, and its links lead somewhere."""

import json
import re
import shlex
import subprocess
import sys
import tomllib

import jsonschema
import pytest

from ci_evals.cli.main import commands
from tests.support.model_server import running
from tests.support.project import CHECK, ROOT

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(language):
    pattern = rf"^```{language}\n(.*?)^```"
    return [each for page in PAGES for each in re.findall(pattern, page.read_text(), re.M | re.S)]


@pytest.fixture
def project(repo, model):
    model.script = running("sed -i 's/$1/${1:-world}/' greet.sh")
    repo.experiment("claude", agent="shell", models=["anthropic/claude-sonnet-5-5"])
    repo.experiment("claude-agents-md", extends="claude", system_prompt="Read AGENTS.md.")
    repo.cli("init")
    repo.commit()
    return repo


def test_every_documented_command_runs(project, tmp_path):
    lines = [line for block in blocks("sh") for line in block.splitlines()]
    assert len(lines) > 15
    for line in lines:
        program, *arguments = shlex.split(line, comments=True)
        assert program == "ci-evals"
        project.cli(*arguments, env={"CI_EVALS_CACHE": str(tmp_path / "cache")})


def test_every_documented_config_loads_and_meets_its_schema(project):
    schemas = {
        kind: json.loads(project.cli("schema", kind).stdout)
        for kind in ("settings", "experiment", "eval")
    }
    (row,) = blocks("json")
    project.write({"docs/guide.md": "x", "evals/set/questions.jsonl": row, "evals/set/a.py": ""})
    project.eval("example", files={"helpers/a.txt": ""}).eval(
        "quick", f'suites = ["smoke"]\n{CHECK}'
    )
    cases = '[{"prompt": "Widgets?", "should_trigger": true}]'
    project.write({"skills/widgets/SKILL.md": "Widgets.", "skills/widgets/evals/evals.json": cases})
    for block in blocks("toml"):
        path = block.partition("\n")[0].removeprefix("# ")
        project.write({path: block}).cli("plan")
        kind = {"evals": "eval", "experiments": "experiment"}.get(path.split("/")[0], "settings")
        jsonschema.validate(tomllib.loads(block), schemas[kind])
        with pytest.raises(jsonschema.ValidationError):
            jsonschema.validate(tomllib.loads(block) | {"misspelt": 1}, schemas[kind])


def test_the_documented_python_runs(project):
    script = "\n".join(blocks("python"))
    printed = subprocess.check_output(
        [sys.executable, "-c", script], cwd=project.root, env=project.env
    )
    assert b"claude starter 1/1" in printed


def test_every_link_leads_to_a_page_and_heading():
    for page in PAGES:
        for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / path if path else page
            assert target.exists(), f"{page.name} links to {path}"
            if anchor:
                headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
                assert anchor in [
                    re.sub(r"[^\w -]", "", e).lower().replace(" ", "-") for e in headings
                ]


def test_help_version_and_completion(repo):
    names = commands.list_commands(None)
    for name in names:
        assert f"ci-evals {name}" in commands.get_command(None, name).help.partition("Example:")[2]
    assert re.fullmatch(r"ci-evals, version \d+\.\d+\.\d+\n", repo.cli("--version").stdout)
    asking = {"_CI_EVALS_COMPLETE": "bash_complete", "COMP_WORDS": "ci-evals pl", "COMP_CWORD": "1"}
    assert repo.cli(env=asking).stdout == "plain,plan\n"


@pytest.mark.parametrize("colour", [True, False])
def test_a_terminal_gets_a_live_display_in_colour_unless_no_color(repo, colour):
    script = "import pty, sys; pty.spawn([sys.executable, '-m', 'ci_evals', 'run'])"
    env = repo.env | {"TERM": "xterm"} | ({} if colour else {"NO_COLOR": "1"})
    repo.eval().experiment()
    shown = subprocess.check_output(
        [sys.executable, "-c", script], cwd=repo.root, env=env, stdin=subprocess.DEVNULL
    )
    assert b"of 1 done" in shown
    assert (b"\x1b[32m" in shown) == colour


def test_the_demo_shows_a_free_edit_and_traces_a_breaking_one_to_its_step(repo, tmp_path):
    env = repo.env | {"TMPDIR": str(tmp_path), "GITHUB_EVENT_NAME": "pull_request"}
    printed = subprocess.check_output([sys.executable, ROOT / "demo/run.py"], env=env, text=True)
    _, harmless, comment = printed.split("The comment on the ")
    assert re.findall(r"The model got (\d+)", printed)[:2] == ["48", "0"]
    assert all(said in harmless for said in ("Replayed 48 of 48 turns", "`docs/changes.md`"))
    for said in ("Regression", "at step 2", "cat docs/largest.md", "+python3 tally.py --largest"):
        assert said in comment
    assert (tmp_path / re.search(r"The report: (.*)", comment)[1]).is_file()
