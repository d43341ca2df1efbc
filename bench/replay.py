"""How many turns of real trials replay after an edit to the docs, and what recording costs."""

import gzip
import json
import random
import secrets
import shutil
import sys
import tarfile
from functools import partial
from pathlib import Path
from typing import Any

from bench.measure import CI_EVALS, once, show, write
from bench.next_trials import DOCS, NEXT, Trial, app_files, next_call
from tests.support.model_server import ModelServer

AGENTS = {
    "claude": 'agent = "claude-code"\nmodels = ["anthropic/claude-sonnet-4-6"]\n',
    "codex": 'agent = "codex"\nmodels = ["openai/gpt-5.5"]\n',
}
# These are 26 hours apart, so they never have the same date.
RECORDING_ZONE, REPLAY_ZONE = "Etc/GMT+12", "Etc/GMT-14"


def pages(folder: Path) -> list[str]:
    once(["npm", "pack", f"next@{NEXT}"], folder)
    with tarfile.open(next(folder.glob("*.tgz"))) as package:
        names = (each.partition("package/dist/docs/")[2] for each in package.getnames())
        return sorted(each for each in names if each.endswith(".md"))


def most_read(every: list[str], trials: list[Trial]) -> list[str]:
    """The ten pages that the most trials name, by their folder and file."""
    commands = [json.dumps(each["turns"]) for each in trials]
    ends = {page: "/".join(page.split("/")[-2:]) for page in every if "02-pages/" not in page}
    return sorted(ends, key=lambda page: -sum(ends[page] in each for each in commands))[:10]


def play(
    project: Path, server: ModelServer, env: str, trials: list[Trial], edited: list[str]
) -> list[dict[str, Any]]:
    """Runs each trial, with a sentence added to the middle of its own page of `edited`."""
    files = {f"evals/app/{name}": text for name, text in app_files(trials).items()}
    files["evals/app/PROMPT.md"] = "Do the task.\n"
    files["evals/app/eval.toml"] = f'[[checks]]\nrun = "true"\n\n[env]\n{env}'
    for number, trial in enumerate(trials):
        config = f'{AGENTS[trial["agent"]]}runs = 1\nsystem_prompt = "Trial {trial["id"]}."\n'
        if edited:
            page = f"{DOCS}/{edited[number % len(edited)]}"
            edit = f'sed -i "$(($(wc -l <"{page}") / 2 + 1))i This sentence is new." "{page}"'
            config += f"setup = {json.dumps([edit])}\n"
        files[f"experiments/{trial['id']}.toml"] = config
    write(project, files)
    once([CI_EVALS, "run", "--sandbox", "docker", "--jobs", 2], project, **server.environment)
    cells = json.loads(once([CI_EVALS, "show", "--json"], project).output)["cells"]
    return [cell["trials"][0] | {"variant": cell["variant"]} for cell in cells]


def show_replay(edit: str, replayed: list[dict[str, Any]]) -> None:
    free, turns = (sum(each[key] for each in replayed) for key in ("replayed_turns", "steps"))
    forked = [each for each in replayed if each["fork"]]
    figure = f"{free} of {turns}, {free / turns:.1%}; {len(forked)} trials forked"
    show(f"Turns replayed: {edit}", figure)
    for each in forked:
        changes = [line[:90] for line in each["fork"]["diff"].splitlines() if line[:1] in "+-"]
        print(f"  {each['variant']}, step {each['fork']['step']} of {each['steps']}: {changes[:4]}")


def show_sizes(project: Path) -> None:
    sizes = [
        (
            each.stat().st_size,
            len(gzip.decompress(next(each.parent.glob("transcript*.gz")).read_bytes())),
        )
        for each in project.glob("results/**/recording.json.xz")
    ]
    recorded, raw = map(sum, zip(*sizes, strict=True))
    figure = f"{recorded / len(sizes) / 1000:.0f} kB, {recorded / raw:.2f}× the raw transcript"
    show("A trial's recording", f"{figure}; at most {max(a / b for a, b in sizes):.2f}×")


def run(folder: Path, source: str | None) -> None:
    if not source:
        sys.exit("The part `replay` needs a file of trials: replay=PATH. See docs/performance.md.")
    trials, every = json.loads(Path(source).read_text())["trials"], pages(folder)
    edits = {
        "no edit": [],
        "one random page": random.Random(1).sample(every, len(trials)),
        "one of the ten most read": most_read(every, trials),
    }
    # A layer is named after its variables too, so each side installs its own packages.
    recording, replaying = (
        f'TZ = "{zone}"\nBUILD = "{secrets.token_hex(4)}"\n'
        for zone in (RECORDING_ZONE, REPLAY_ZONE)
    )
    with ModelServer() as server:
        server.script, server.thinks = partial(next_call, trials), True
        play(folder / "base", server, recording, trials, [])
        show_sizes(folder / "base")
        for number, (edit, edited) in enumerate(edits.items()):
            project = shutil.copytree(folder / "base", folder / f"edit{number}")
            show_replay(edit, play(project, server, replaying, trials, edited))
