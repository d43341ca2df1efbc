"""What an agent waits for: its workspace, other trials, and the gateway."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
from datetime import datetime
from pathlib import Path
from statistics import median

from bench.measure import CI_EVALS, Sample, Work, in_turn, once, show, write
from tests.support.model_server import ModelServer, Reply, running

# The containers and commands of a trial, and nothing else.
BARE_LOOP = """
import docker, sys, time
from concurrent.futures import ThreadPoolExecutor
client, starter = docker.from_env(), ThreadPoolExecutor(2)
def start():
    options = {"detach": True, "network_mode": "none"}
    return starter.submit(client.containers.run, "python:3.12-slim", "sleep 99", **options)
def trial(_):
    sandbox = start().result()
    room = start()
    for _ in range(2):
        time.sleep(10)
        sandbox.exec_run("true")
    sandbox.remove(force=True)
    room.result().exec_run("true")
    room.result().remove(force=True)
list(ThreadPoolExecutor(32).map(trial, range(int(sys.argv[1]))))
"""
CALLER = """
import http.client, os, statistics, sys, time
url, key = sys.argv[1:] or (os.environ["CI_EVALS_API_URL"], os.environ["CI_EVALS_API_KEY"])
connection, waits = http.client.HTTPConnection(url.removeprefix("http://")), []
for _ in range(200):
    started = time.perf_counter()
    body = b'{"model": "claude-sonnet-4-6", "stream": true}'
    connection.request("POST", "/v1/messages", body, {"x-api-key": key})
    response = connection.getresponse()
    response.read(1)
    waits.append(time.perf_counter() - started)
    response.read()
print(statistics.median(waits) * 1000)
"""
MODELS = 'models = ["anthropic/claude-sonnet-4-6"]\n'
TRIVIAL = {
    "evals/e/PROMPT.md": "Wait.\n",
    "evals/e/solution/solve.sh": "true",
    "evals/e/eval.toml": '[[checks]]\nrun = "true"\n',
}


def attempts(project: Path) -> list[dict[str, str]]:
    return [json.loads(path.read_text()) for path in project.glob("results/**/attempt.json")]


def first_request(folder: Path, server: ModelServer) -> None:
    source = Path(__file__).parents[1] / "evals/nextjs/route-handler"
    shutil.copytree(source, folder / "evals/e")
    write(
        folder,
        {"evals/e/eval.toml": "", "experiments/a.toml": f'agent = "claude-code"\n{MODELS}runs = 6'},
    )
    arrivals = []
    server.script = lambda call: (arrivals.append(time.time()), Reply("Done."))[1]
    once([CI_EVALS, "run", "--sandbox", "docker", "--jobs", 1], folder, **server.environment)
    starts = sorted(
        datetime.fromisoformat(each["started_at"]).timestamp() for each in attempts(folder)
    )
    warm = median(min(at for at in arrivals if at > start) - start for start in starts[1:])
    cold = write(folder / "cold", {"package.json": (source / "package.json").read_text()})
    install = once(["npm", "install", "--cache", folder / "npm-cache"], cold).seconds
    figure = f"{warm:.2f} s, {warm / install:.1%} of a cold install's {install:.1f} s"
    show("Next.js eval: from a warm trial's start to its first request", figure)


def many_at_once(folder: Path, server: ModelServer, sandbox: str, wait: int) -> None:
    write(folder, TRIVIAL | {"experiments/a.toml": f'agent = "shell"\n{MODELS}'})
    server.script = lambda call: (time.sleep(wait / 2), running("true")(call))[1]

    def forget() -> None:
        shutil.rmtree(folder / "results", ignore_errors=True)

    command = [CI_EVALS, "run", "--sandbox", sandbox, "--jobs", 32, "--runs"]
    # This builds the layers.
    once([*command, 1, "--fixture"], folder)
    works = (
        Work([*command, runs], folder, f"{runs} of {runs}", forget, server.environment)
        for runs in (1, 32)
    )
    show_growth(f"each waiting {wait} s: {sandbox}", *in_turn(*works, rounds=1, warm_up=False))


def show_growth(what: str, one: Sample, many: Sample) -> None:
    figure = f"{one.seconds:.1f} s; {many.seconds:.1f} s; {many.seconds / one.seconds:.2f}×"
    show(f"1 trial, then 32 at once, {what}", figure)


def cancelling(folder: Path, server: ModelServer) -> None:
    write(folder, TRIVIAL | {"experiments/a.toml": f'agent = "shell"\n{MODELS}runs = 8'})
    server.script, before = running("sleep 600"), len(server.calls)
    command = [CI_EVALS, "run", "--sandbox", "docker", "--jobs", "8"]
    env = os.environ | server.environment
    with subprocess.Popen(command, cwd=folder, env=env, stderr=subprocess.DEVNULL) as process:
        while len(server.calls) < before + 8 and process.poll() is None:
            time.sleep(0.1)
        time.sleep(5)
        started = time.perf_counter()
        process.send_signal(signal.SIGINT)
    seconds = time.perf_counter() - started
    if process.returncode != 130 or len(attempts(folder)) != 8:
        sys.exit("The interrupted run didn't save its eight attempts.")
    show("From SIGINT to exit, with 8 trials under way in Docker", f"{seconds:.1f} s")


def first_byte(folder: Path, server: ModelServer, sandbox: str) -> None:
    experiment = f'agent = "command"\ncommand = "python3 call.py"\n{MODELS}runs = 5'
    write(folder, TRIVIAL | {"evals/e/call.py": CALLER, "experiments/a.toml": experiment})
    server.script = lambda call: Reply("Done.")
    key = server.environment["ANTHROPIC_API_KEY"]
    call = ["python3", "evals/e/call.py", server.url, key]
    direct = median(float(once(call, folder).output) for _ in range(5))
    once([CI_EVALS, "run", "--sandbox", sandbox, "--jobs", 1], folder, **server.environment)
    added = median(float(each["answer"]) for each in attempts(folder)) - direct
    show(f"The gateway adds to the first byte: {sandbox}", f"{added:.1f} ms")


def run(folder: Path) -> None:
    with ModelServer() as server:
        first_request(folder / "next", server)
        for sandbox in ("docker", "bubblewrap"):
            many_at_once(folder / f"many-{sandbox}", server, sandbox, 20)
            first_byte(folder / f"byte-{sandbox}", server, sandbox)
        bare = (once([sys.executable, "-c", BARE_LOOP, runs], folder) for runs in (1, 32))
        show_growth("each waiting 20 s: the bare Docker SDK", *bare)
        many_at_once(folder / "slower", server, "docker", 60)
        cancelling(folder / "cancelled", server)
