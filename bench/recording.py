"""What recording adds to a request that holds a long conversation."""

from pathlib import Path
from statistics import median

from bench.measure import CI_EVALS, once, show, write
from bench.waiting import MODELS, TRIVIAL, attempts
from tests.support.model_server import ModelServer, Reply

# A system prompt of 100 kB, and 60 messages of 5 kB that come one at a time.
CALLER = """
import http.client, json, os, statistics, time
connection = http.client.HTTPConnection(os.environ["CI_EVALS_API_URL"].removeprefix("http://"))
asked = {"model": "claude-sonnet-4-6", "stream": True, "system": "x" * 100_000, "messages": []}
waits = []
for _ in range(60):
    asked["messages"].append({"role": "user", "content": os.urandom(2500).hex()})
    body, started = json.dumps(asked), time.perf_counter()
    connection.request("POST", "/v1/messages", body, {"x-api-key": os.environ["CI_EVALS_API_KEY"]})
    connection.getresponse().read()
    waits.append(time.perf_counter() - started)
print(statistics.median(waits) * 1000)
"""


def _request_time(folder: Path, server: ModelServer, enabled: str) -> float:
    experiment = f'agent = "command"\ncommand = "python3 call.py"\n{MODELS}runs = 5'
    write(folder, TRIVIAL | {"evals/e/call.py": CALLER, "experiments/a.toml": experiment})
    write(folder, {"ci-evals.toml": f"[replay]\nenabled = {enabled}\n"})
    once([CI_EVALS, "run", "--sandbox", "bubblewrap", "--jobs", 1], folder, **server.environment)
    return median(float(each["answer"]) for each in attempts(folder))


def run(folder: Path) -> None:
    with ModelServer() as server:
        server.script = lambda call: Reply("Done.")
        off, on = (_request_time(folder / each, server, each) for each in ("false", "true"))
    show("A whole request of 250 kB: not recorded, then recorded", f"{off:.1f} ms; {on:.1f} ms")
