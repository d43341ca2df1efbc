"""Timing whole processes, and printing what was found."""

import os
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from tempfile import TemporaryFile

CI_EVALS = str(Path(sys.executable).with_name("ci-evals"))


@dataclass(frozen=True)
class Sample:
    seconds: float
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
    return Sample(seconds, usage.ru_maxrss / 1024, output)


def timed(
    command: Sequence[object],
    folder: Path,
    says: str = "",
    before: Callable[[], object] = lambda: None,
    times: int = 5,
    **env: str,
) -> Sample:
    """The median after one warm-up, or with `times=0` a single run. The output must hold `says`."""
    samples = []
    for _ in range(times + 1):
        before()
        samples.append(once(command, folder, **env))
        if says not in samples[-1].output:
            sys.exit(f"{command} didn't say {says!r}:\n{samples[-1].output[-3000:]}")
    kept = samples[1:] or samples
    return Sample(median(e.seconds for e in kept), max(e.megabytes for e in kept), kept[-1].output)


def show(work: str, figure: object) -> None:
    print(f"{work:<62} {figure}", flush=True)


def write(folder: Path, files: dict[str, str]) -> Path:
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return folder
