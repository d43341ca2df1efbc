"""`python -m bench [PART...]`. Needs Docker, bubblewrap, npm and micromamba."""

import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from bench import large_suite, small_trials, waiting
from bench.measure import CI_EVALS, show, timed


def start_up(folder: Path) -> None:
    bare = timed([sys.executable, "-c", "import click"], folder, times=21).seconds
    ours = timed([CI_EVALS, "--help"], folder, "Commands", times=21).seconds
    show("ci-evals --help", f"{ours * 1000:.0f} ms, {ours / bare:.1f}× `import click`")


PARTS = {
    "help": start_up,
    "trials": small_trials.run,
    "suite": large_suite.run,
    "waiting": waiting.run,
}

for name in sys.argv[1:] or PARTS:
    if name not in PARTS:
        sys.exit(f"There is no part `{name}`. Choose from: {', '.join(PARTS)}.")
    with TemporaryDirectory() as scratch:
        PARTS[name](Path(scratch))
