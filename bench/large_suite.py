"""Planning, merging and exporting for 1,000 evals of 20 files and 20 variants."""

import hashlib
import json
import os
import shutil
import sys
from pathlib import Path

from bench import peers
from bench.measure import CI_EVALS, Sample, Work, in_turn, once, show, write

VARIANTS, RUNS = 20, 4
SHARING = 'checks = [{ run = "true" }]\nfiles = { docs = "docs" }\n'


def eval_files(number: int) -> dict[str, str]:
    sources = {
        f"src/f{each:02}.ts": f"export const n = {number + each};\n" * 20 for each in range(17)
    }
    own = {
        "EVAL.ts": "// test\n",
        "PROMPT.md": f"Task {number}.\n",
        "package.json": '{"type":"module"}',
    }
    return own | sources


def commit(folder: Path) -> None:
    identity = ["-c", "user.name=Bench", "-c", "user.email=bench@example.com", "-c", "gc.auto=0"]
    for command in (["init", "-q"], ["add", "-A"], [*identity, "commit", "-qm", "All"]):
        once(["git", *command], folder)


def suite(folder: Path, evals: int) -> Path:
    for number in range(evals):
        write(folder / f"evals/e{number:04}", eval_files(number))
    return folder


def our_project(folder: Path, evals: int) -> Path:
    suite(folder, evals)
    for number in range(VARIANTS):
        config = f'agent = "codex"\nmodels = ["openai/m{number}"]\nruns = {RUNS}\n'
        write(folder, {f"experiments/x{number}.toml": config})
    fill = [sys.executable, Path(__file__).with_name("trials.py"), "all"]
    once([*fill, folder.with_suffix(".bundle")], folder)
    return folder


def their_project(folder: Path) -> Path:
    suite(folder, 1000)
    for variant in range(VARIANTS):
        config = f"export default {{ agent: 'codex', model: 'm{variant}', runs: {RUNS} }};\n"
        write(folder, {f"experiments/x{variant}.ts": config})
    for number in range(1000):
        stream = "".join(
            f"file:{path}\n{text}\0" for path, text in sorted(eval_files(number).items())
        )
        content = hashlib.sha256(stream.encode()).hexdigest()
        summary = {"totalRuns": RUNS, "passedRuns": RUNS, "passRate": "100%", "meanDuration": 1}
        text = json.dumps(summary | {"fingerprint": content, "contentFingerprint": content})
        paths = (
            f"results/x{v}/2026-01-01T00-00-00.000Z/e{number:04}/summary.json"
            for v in range(VARIANTS)
        )
        write(folder, dict.fromkeys(paths, text))
    return write(folder, {"package.json": '{"type":"module"}'})


def merging(project: Path) -> Work:
    def forget() -> None:
        shutil.rmtree(project / "results", ignore_errors=True)
        os.sync()
        # A job has just downloaded its bundles, so they are in memory.
        once(["tar", "-cf", "/dev/zero", "."], project.with_suffix(".bundle"))

    return Work(
        [CI_EVALS, "merge", project.with_suffix(".bundle")], project, "trials passed", forget
    )


def show_growth(name: str, small: Sample, large: Sample) -> None:
    growth = (
        f"{large.seconds / small.seconds:.1f}× the time, "
        f"{large.busy_seconds / small.busy_seconds:.1f}× the CPU time, "
        f"{large.megabytes / small.megabytes:.1f}× the memory"
    )
    show(f"{name}: 8,000 trials, then 80,000", f"{small}; {large}; {growth}")


def compare_plans(folder: Path, project: Path) -> None:
    prompt = project / "evals/e0500/PROMPT.md"

    def plan(text: str, says: str, *flags: str) -> Work:
        def before() -> None:
            # Saved again unchanged, it would have git rewrite its index.
            if prompt.read_text() != text:
                prompt.write_text(text)

        return Work([CI_EVALS, "plan", *flags], project, says, before)

    # The harder case: with no file ahead of the evals, some forms of `git diff` take a minute.
    (project / "agent-results.json").unlink()
    commit(project)
    status = [peers.agent_eval(), "status", "--json"]
    peer = Work(status, their_project(folder / "theirs"), '"totalRun": 0')
    os.sync()
    unedited = eval_files(500)["PROMPT.md"], "20,000 cells are stored"
    ours = {
        "plan: the same": plan(*unedited),
        "plan --base: one eval edited": plan("Edited.\n", "80 trials to run", "--base", "HEAD"),
    }
    theirs, *samples = in_turn(peer, *ours.values())
    show("agent-eval status: 1,000 evals × 20, all stored", theirs)
    for name, sample in zip(ours, samples, strict=True):
        show(name, f"{sample}, {theirs.seconds / sample.seconds:.2f}× as fast")


def run(folder: Path) -> None:
    projects = [our_project(folder / "small", 100), our_project(folder / "large", 1000)]
    show_growth("merge", *in_turn(*map(merging, projects), rounds=3, warm_up=False))
    exports = (Work([CI_EVALS, "export"], each, "up to date") for each in projects)
    show_growth("export", *in_turn(*exports, rounds=3))
    compare_plans(folder, projects[1])
