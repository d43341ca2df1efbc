"""A third party's agent, which runs one command from its model. It uses only released names."""

import json
from contextlib import closing
from http.client import HTTPConnection
from urllib.parse import urlsplit

from ci_evals.agents.protocol import Task, Traits
from ci_evals.agents.transcript import Reading
from ci_evals.sandbox.protocol import PYTHON_IMAGE, Tool

TRAITS = Traits(
    title="Asker",
    model="required",
    wires=("chat",),
    options=("max_turns",),
    efforts=None,
    skills=".asker/skills",
    sandboxed=False,
    own_service=(),
    mcp_prefix="{}.",
    slash_skills=False,
)


def tool(variant):
    script = 'echo 1.2.3 >"$TOOL/version"; echo \'eval "$(cat)"\' >"$TOOL/run.sh"'
    return Tool("asker-1.2.3", PYTHON_IMAGE, script)


def run(task: Task) -> int | None:
    body = {"model": task.variant.model, "messages": [{"role": "user", "content": task.prompt}]}
    headers = {"authorization": f"Bearer {task.api_key}", "content-type": "application/json"}
    with closing(HTTPConnection("gateway")) as connection:
        connection.sock = task.connect()
        path = f"{urlsplit(task.api_url).path}/chat/completions"
        connection.request("POST", path, json.dumps(body), headers)
        command = json.load(connection.getresponse())["choices"][0]["message"]["content"]
    env = {"SKILLS": task.skills, "API_URL": task.api_url, "API_KEY": task.api_key}
    return task.execute(f"sh {task.tool}/run.sh", env, stdin=command.encode())


def read(transcript: bytes) -> Reading:
    return Reading(final=transcript.decode(errors="replace"))
