"""Timing whole processes, and printing what was found."""

import os
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median
from tempfile import TemporaryFile

CI_EVALS = str(Path(sys.executable).with_name("ci-evals"))


@dataclass(frozen=True)
class Sample:
    seconds: float
    busy_seconds: float
    megabytes: float
    output: str

    def __str__(self) -> str:
        return f"{self.seconds:.2f} s, {self.megabytes:.0f} MB"


def once(command: Sequence[object], folder: Path, **env: str) -> Sample:
    with TemporaryFile("w+") as log:
        started = time.perf_counter()
        process = subprocess.Popen(
            list(map(str, command)), cwd=folder, env=os.environ | env, stdout=log, stderr=log
        )
        _, status, usage = os.wait4(process.pid, 0)
        seconds, process.returncode = time.perf_counter() - started, status
        log.seek(0)
        output = log.read()
    if status:
        sys.exit(f"{command} failed:\n{output[-3000:]}")
    return Sample(seconds, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024, output)


@dataclass(frozen=True)
class Work:
    command: Sequence[object]
    folder: Path
    says: str = ""
    """What the output must hold."""
    before: Callable[[], object] = lambda: None
    env: dict[str, str] = field(default_factory=dict)


def in_turn(*works: Work, rounds: int = 5, warm_up: bool = True) -> list[Sample]:
    """Each one's medians. They take turns, since a shared machine's speed drifts."""
    taken = [[_checked(work) for work in works] for _ in range(rounds + warm_up)]
    return [
        Sample(
            median(each.seconds for each in own),
            median(each.busy_seconds for each in own),
            max(each.megabytes for each in own),
            own[-1].output,
        )
        for own in zip(*taken[warm_up:], strict=True)
    ]


def _checked(work: Work) -> Sample:
    work.before()
    sample = once(work.command, work.folder, **work.env)
    if work.says not in sample.output:
        sys.exit(f"{work.command} didn't say {work.says!r}:\n{sample.output[-3000:]}")
    return sample


def show(work: str, figure: object) -> None:
    print(f"{work:<62} {figure}", flush=True)


def write(folder: Path, files: dict[str, str]) -> Path:
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return folder
