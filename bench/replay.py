"""What real trials cost to replay after an edit to the docs, and the size of their recordings."""

import gzip
import json
import random
import sys
import tarfile
from functools import partial
from pathlib import Path

from bench.measure import once, show, write
from bench.next_trials import DOCS, NEXT, Trial, app_files, next_call, trial_of, with_vitest
from bench.pull_requests import MACHINE, record, replay, show_replay, with_cache
from tests.support.model_server import ModelServer

AGENTS = {
    "claude": 'agent = "claude-code"\nmodels = ["anthropic/claude-sonnet-4-6"]\n',
    "codex": 'agent = "codex"\nmodels = ["openai/gpt-5.5"]\n',
}


def pages(folder: Path) -> list[str]:
    once(["npm", "pack", f"next@{NEXT}"], folder)
    with tarfile.open(next(folder.glob("*.tgz"))) as package:
        names = (each.partition("package/dist/docs/")[2] for each in package.getnames())
        return sorted(each for each in names if each.endswith(".md"))


def experiments(trials: list[Trial], setups: list[str]) -> dict[str, str]:
    files = {}
    for trial, setup in zip(trials, setups, strict=True):
        own = f'setup = {json.dumps([setup])}\nsystem_prompt = "Trial {trial["id"]}."\n'
        files[f"experiments/{trial['id']}.toml"] = AGENTS[trial["agent"]] + own
    return files


def edit(page: str) -> str:
    """A command that adds a sentence to the middle of a page."""
    path = f'"{DOCS}/{page}"'
    return f'sed -i "$(($(wc -l <{path}) / 2 + 1))i This sentence is new." {path}'


def measure(base: Path, trials: list[Trial], changes: dict[str, list[str]]) -> None:
    """Records the trials, and replays them after each change, which is a setup for each trial."""
    own = {"PROMPT.md": "Do the task.\n", "eval.toml": f'{MACHINE}[[checks]]\nanswer = "."\n'}
    write(base, {f"evals/app/{name}": text for name, text in (app_files(trials) | own).items()})
    write(base, experiments(trials, [":"] * len(trials)) | {"ci-evals.toml": 'sandbox = "docker"'})
    with ModelServer() as server:

        def start_cold() -> None:
            server.thinks = True
            server.script = with_cache(
                partial(next_call, trials), lambda e: trial_of(trials, e)["id"]
            )

        start_cold()
        recorded = record(base, server)
        for name, setups in changes.items():
            start_cold()
            show_replay(name, recorded, replay(base, experiments(trials, setups), server))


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
    trials = json.loads(Path(source).read_text())["trials"]
    unchanged = ["true"] * len(trials)
    edits = list(map(edit, random.Random(1).sample(pages(folder), len(trials))))
    tested = {"With Vitest, no edit": unchanged, "With Vitest, one random page edited": edits}
    measure(folder / "vitest", list(map(with_vitest, trials)), tested)
    show_sizes(folder / "vitest")
    measure(folder / "plain", trials, {"No edit": unchanged, "One random page edited": edits})
