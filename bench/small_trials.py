"""Eight one-line trials, two at a time: all that is measured is the harness."""

import shutil
import sys
from dataclasses import replace
from pathlib import Path

from bench import peers
from bench.measure import CI_EVALS, Work, in_turn, once, show, write
from tests.support.model_server import ModelServer, running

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
SHELL = 'agent = "shell"\nmodels = ["openai/gpt-5.5"]\n'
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
    return write(folder, {"experiments/a.toml": 'agent = "reference"\n'})


def ours(folder: Path, sandbox: str, **env: str) -> Work:
    def forget() -> None:
        shutil.rmtree(folder / "results", ignore_errors=True)

    command = [CI_EVALS, "run", "--jobs", 2, "--sandbox", sandbox]
    return Work(command, folder, "8 of 8 trials passed", forget, env)


def replayed(folder: Path, server: ModelServer) -> Work:
    """The tasks with the agent `shell`, replayed after an edit that it doesn't notice."""
    work = ours(write(folder, {"experiments/a.toml": SHELL}), "docker", **server.environment)
    once(work.command, folder, **work.env)
    recorded = (folder / "results").rename(folder.with_name("recorded"))
    write(folder, {"experiments/a.toml": f'{SHELL}[env]\nUNREAD = "1"\n'})

    def restore() -> None:
        work.before()
        shutil.copytree(recorded, folder / "results")

    return replace(work, says="Replayed 16 of 16 turns", before=restore)


def run(folder: Path) -> None:
    tasks = eight(
        folder / "tasks", TASK | {"environment/docker-compose.yaml": NO_GRACE}, "instruction.md"
    )
    program, env = peers.harbor()
    command = [program, "run", "-p", "evals", "-a", "oracle", "-n", 2, "-q"]
    with ModelServer() as server:
        server.script = running("echo hello > /tmp/out")
        samples = in_turn(
            Work(command, tasks, "1.000", env=env),
            Work([sys.executable, "-c", BARE_LOOP], folder, "8 passed"),
            ours(eight(folder / "ours", TASK, "instruction.md"), "docker"),
            replayed(eight(folder / "model", TASK, "instruction.md"), server),
            ours(eight(folder / "checks", EVAL, "PROMPT.md"), "bubblewrap"),
        )
    harbor, bare, docker, model, bubblewrap = (each.seconds for each in samples)
    show("8 Harbor tasks: Harbor, with no stop grace", f"{harbor:.2f} s")
    show("8 Harbor tasks: the bare Docker SDK", f"{bare:.2f} s")
    ratios = f"{docker / bare:.2f}× the SDK, {harbor / docker:.1f}× faster than Harbor"
    show("8 Harbor tasks: ci-evals", f"{docker:.2f} s, {ratios}")
    show("The same with a model, replayed", f"{model:.2f} s, {model / bare:.2f}× the SDK")
    show(
        "8 one-check evals: bubblewrap",
        f"{bubblewrap:.2f} s, {harbor / bubblewrap:.1f}× faster than Harbor",
    )
