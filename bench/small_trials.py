"""Eight one-line trials, two at a time: all that is measured is the harness."""

import shutil
import sys
from pathlib import Path

from bench import peers
from bench.measure import CI_EVALS, Work, in_turn, show, write

IMAGE = "python:3.12-slim"
TASK = {
    "task.toml": f'[environment]\ndocker_image = "{IMAGE}"\n',
    "solution/solve.sh": "#!/bin/sh\necho hello > /tmp/out\n",
    "tests/test.sh": "#!/bin/sh\ngrep -c hello /tmp/out > /logs/verifier/reward.txt\n",
}
EVAL = {
    "eval.toml": '[[checks]]\nrun = "grep hello out"\n',
    "solution/solve.sh": "echo hello > out",
}
# Without this, Harbor waits ten seconds for each container to stop.
NO_GRACE = "services:\n  main:\n    stop_grace_period: 0s\n    network_mode: host\n"
BARE_LOOP = f"""
import docker
from concurrent.futures import ThreadPoolExecutor
client = docker.from_env()
def trial(_):
    container = client.containers.run("{IMAGE}", "sleep 60", detach=True, network_mode="host")
    container.exec_run(["sh", "-c", "echo hello > /tmp/out"])
    code = container.exec_run(["grep", "hello", "/tmp/out"]).exit_code
    container.remove(force=True)
    return code == 0
print(sum(ThreadPoolExecutor(2).map(trial, range(8))), "passed")
"""


def eight(folder: Path, files: dict[str, str], prompt: str) -> Path:
    for number in range(8):
        write(folder / f"evals/t{number}", files | {prompt: f"Task {number}.\n"})
    return write(folder, {"experiments/reference.toml": 'agent = "reference"\n'})


def ours(folder: Path, sandbox: str) -> Work:
    def forget() -> None:
        shutil.rmtree(folder / "results", ignore_errors=True)

    command = [CI_EVALS, "run", "--jobs", 2, "--sandbox", sandbox]
    return Work(command, folder, "8 of 8 trials passed", forget)


def run(folder: Path) -> None:
    tasks = eight(
        folder / "tasks", TASK | {"environment/docker-compose.yaml": NO_GRACE}, "instruction.md"
    )
    program, env = peers.harbor()
    command = [program, "run", "-p", "evals", "-a", "oracle", "-n", 2, "-q"]
    samples = in_turn(
        Work(command, tasks, "1.000", env=env),
        Work([sys.executable, "-c", BARE_LOOP], folder, "8 passed"),
        ours(eight(folder / "ours", TASK, "instruction.md"), "docker"),
        ours(eight(folder / "checks", EVAL, "PROMPT.md"), "bubblewrap"),
    )
    harbor, bare, docker, bubblewrap = (each.seconds for each in samples)
    show("8 Harbor tasks: Harbor, with no stop grace", f"{harbor:.2f} s")
    show("8 Harbor tasks: the bare Docker SDK", f"{bare:.2f} s")
    ratios = f"{docker / bare:.2f}× the SDK, {harbor / docker:.1f}× faster than Harbor"
    show("8 Harbor tasks: ci-evals", f"{docker:.2f} s, {ratios}")
    show(
        "8 one-check evals: bubblewrap",
        f"{bubblewrap:.2f} s, {harbor / bubblewrap:.1f}× faster than Harbor",
    )
