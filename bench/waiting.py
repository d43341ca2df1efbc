"""What an agent waits for: its workspace, other trials, and the gateway."""

import json
import shutil
import time
from datetime import datetime
from pathlib import Path
from statistics import median

from bench.measure import CI_EVALS, once, show, timed, write
from tests.support.model_server import ModelServer, Reply, running

MODEL_SECONDS = 10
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
TRIVIAL = {"evals/e/PROMPT.md": "Wait.\n", "evals/e/eval.toml": '[[checks]]\nrun = "true"\n'}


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


def many_at_once(folder: Path, server: ModelServer, sandbox: str) -> None:
    write(folder, TRIVIAL | {"experiments/a.toml": f'agent = "shell"\n{MODELS}'})
    server.script = lambda call: (time.sleep(MODEL_SECONDS), running("true")(call))[1]

    def forget() -> None:
        shutil.rmtree(folder / "results", ignore_errors=True)

    command = [CI_EVALS, "run", "--sandbox", sandbox, "--jobs", 32, "--runs"]
    one, many = (
        timed(
            [*command, runs], folder, f"{runs} of {runs}", forget, 1, **server.environment
        ).seconds
        for runs in (1, 32)
    )
    work = f"1 trial, then 32 at once, each waiting {2 * MODEL_SECONDS} s: {sandbox}"
    show(work, f"{one:.1f} s; {many:.1f} s; {many / one:.2f}×")


def first_byte(folder: Path, server: ModelServer, sandbox: str) -> None:
    experiment = f'agent = "command"\ncommand = "python3 call.py"\n{MODELS}'
    write(folder, TRIVIAL | {"evals/e/call.py": CALLER, "experiments/a.toml": experiment})
    server.script = lambda call: Reply("Done.")
    key = server.environment["ANTHROPIC_API_KEY"]
    direct = float(once(["python3", "evals/e/call.py", server.url, key], folder).output)
    once([CI_EVALS, "run", "--sandbox", sandbox], folder, **server.environment)
    added = float(attempts(folder)[0]["answer"]) - direct
    show(f"The gateway adds to the first byte: {sandbox}", f"{added:.1f} ms")


def run(folder: Path) -> None:
    with ModelServer() as server:
        first_request(folder / "next", server)
        for sandbox in ("docker", "bubblewrap"):
            many_at_once(folder / f"many-{sandbox}", server, sandbox)
            first_byte(folder / f"byte-{sandbox}", server, sandbox)
