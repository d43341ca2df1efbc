"""The sorting `grep` and `find` print the lines that the real ones do, and exit as they do."""

import os
import subprocess

import pytest

from ci_evals.sandbox import guest


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    tools, tree = tmp_path_factory.mktemp("ordered"), tmp_path_factory.mktemp("tree")
    for name in ("grep", "find"):
        (tools / name).write_text(guest.source(f"ordered/{name}.sh"))
        (tools / name).chmod(0o755)
    (tree / "docs/sub").mkdir(parents=True)
    for name in (*"zqbmay", "sub/c", "with space", "-dash"):
        (tree / f"docs/{name}.md").write_text(f"before\nA word in {name}\nafter -x\n")
    (tree / "docs/other.txt").write_text("word\n")

    def run(command, ordered):
        path = f"{tools}:{os.defpath}" if ordered else os.defpath
        done = subprocess.run(
            command, shell=True, cwd=tree, env={"PATH": path}, capture_output=True, text=True
        )
        return done.returncode, done.stdout.splitlines(), done.stderr

    return run


@pytest.mark.parametrize(
    "command",
    [
        "grep -r word docs",
        "grep -rn word",
        "grep -rniE 'WORD|after' docs/ --include=*.md",
        "grep -r --include '*.txt' word .",
        "grep -rh -e word -e before docs",
        "grep -r -- -x docs",
        "grep -rn -A1 word docs",
        "grep -rnB 1 -m1 word docs",
        "grep -rl word docs",
        "grep -rL after docs",
        "grep -rc word docs",
        "grep -rv word docs",
        "grep -ro 'in .' docs docs/a.md",
        "grep -r word docs/a.md",
        "grep -r nothing docs",
        "grep -r word docs missing",
        "grep -r '[' docs",
        "grep -rq word docs",
        "echo word | grep word",
        "find docs -name '*.md'",
        "find . -path ./docs/sub -prune -o -type f -print",
        "find docs -type f -print0 | xargs -0 wc -l",
        "find docs -type f -printf '%f\\n'",
        "find docs -name a.md -exec cat {} +",
        "find missing",
    ],
)
def test_only_the_order_differs(run, command):
    (code, lines, errors), (real_code, real_lines, real_errors) = (
        run(command, ordered) for ordered in (True, False)
    )
    assert (code, sorted(lines), errors) == (real_code, sorted(real_lines), real_errors)


@pytest.mark.parametrize("command", ["grep -r word docs", "grep -rl word docs", "find docs"])
def test_files_come_in_the_order_of_their_names(run, command):
    lines = run(command, ordered=True)[1]
    assert len(lines) >= 10
    assert lines == sorted(lines)
