"""The built-in agent: a loop with one shell tool, for any Chat Completions endpoint."""

import json
import select
import time
from http.client import HTTPConnection, HTTPException
from shlex import quote
from typing import Any

from ci_evals.agents.protocol import WITH_ORDERED_SEARCH, Task, Traits
from ci_evals.agents.transcript import Event, Reading, Step, line, read_events, text_of
from ci_evals.model.variant import Variant
from ci_evals.sandbox.commands import Capture

TRAITS = Traits(
    "Shell",
    wires=("chat",),
    sandboxed=False,
    options=("effort", "system_prompt", "temperature", "max_tokens", "max_turns"),
)

_INSTRUCTIONS = (
    "You are a software engineer working in a project's folder. Use bash_tool to read, change and "
    "run things. Each call starts a new shell in that folder. When the task is complete, call "
    "final_answer."
)
_REMINDER = "Go on with bash_tool, or call final_answer if the task is complete."
_OUTPUT_BYTES = 16_000
_COMMAND_SECONDS = 300
# A model that can't call tools would otherwise be paid to chat until the timeout.
_MOST_PLAIN_MESSAGES = 10
_TOOLS = {
    "bash_tool": ("command", "Runs a shell command, and returns its output and exit code."),
    "final_answer": ("answer", "Ends the task, with your answer or a summary of your work."),
}


def tool(variant: Variant) -> None:
    return None


def run(task: Task) -> int | None:
    """Asks the model and runs its commands in turn, until it gives its final answer."""
    messages: list[Event] = []

    def say(message: Event) -> None:
        messages.append(message)
        task.transcript(line(message))

    system = "\n\n".join(filter(None, [_INSTRUCTIONS, task.variant.system_prompt]))
    say({"role": "system", "content": system})
    say({"role": "user", "content": task.prompt})
    plain = 0
    while plain < _MOST_PLAIN_MESSAGES:
        message = _complete(task, messages)
        if message is None:
            return None if task.until() else 1
        say(message)
        calls = message.get("tool_calls") or []
        plain = 0 if calls else plain + 1
        for call in calls:
            name, value = _understand(call)
            if name == "final_answer" and value is not None:
                return 0
            result = _bash(task, value) if value is not None else _correction(name)
            say({"role": "tool", "tool_call_id": call["id"], "content": result})
            if task.until():
                return None
        if not calls:
            say({"role": "user", "content": _REMINDER})
    task.stderr(f"The model sent {plain} messages in a row without calling a tool.".encode())
    return 1


def _complete(task: Task, messages: list[Event]) -> Event | None:
    """The model's next message, or None if there is none or the agent must stop."""
    connection = HTTPConnection("gateway")
    connection.sock = task.connect()
    try:
        body = json.dumps(_request(task.variant, messages)).encode()
        key = {"authorization": f"Bearer {task.api_key}"}
        connection.request("POST", "/chat/completions", body, key)
        # `select` fails once a process with many trials has over a thousand files open.
        poll = select.poll()
        poll.register(connection.sock, select.POLLIN)
        while not poll.poll(50):
            if task.until():
                return None
        reply = connection.getresponse().read()
    except (OSError, HTTPException) as error:
        reply = str(error).encode()
    finally:
        connection.close()
    try:
        return _sendable(json.loads(reply)["choices"][0]["message"], len(messages))
    except (ValueError, TypeError, LookupError, AttributeError):
        task.stderr(reply[:2000])
        return None


def _sendable(message: Event, position: int) -> Event:
    """A message of the model's, in a form that can be sent back to it.

    Unknown keys stay: Gemini, for one, wants its thought signatures back.
    """
    kept = {key: value for key, value in message.items() if value not in (None, [])}
    for index, call in enumerate(kept.get("tool_calls", [])):
        call["id"] = call.get("id") or f"call_{position}_{index}"
    return {"role": "assistant", **({} if "tool_calls" in kept else {"content": ""}), **kept}


def _request(variant: Variant, messages: list[Event]) -> dict[str, Any]:
    assert variant.provider
    fields = {
        "model": variant.model,
        "messages": messages,
        "tools": [_definition(name, *rest) for name, rest in _TOOLS.items()],
        "temperature": variant.temperature,
        "reasoning_effort": variant.effort,
        variant.provider.chat_token_cap: variant.max_tokens,
    }
    return {key: value for key, value in fields.items() if value is not None}


def _definition(name: str, parameter: str, description: str) -> dict[str, Any]:
    properties = {parameter: {"type": "string"}}
    parameters = {"type": "object", "properties": properties, "required": [parameter]}
    function = {"name": name, "description": description, "parameters": parameters}
    return {"type": "function", "function": function}


def _understand(call: Event) -> tuple[str, str | None]:
    """The tool's name and its one argument, which is None if the call is malformed."""
    name = ""
    try:
        name, arguments = str(call["function"]["name"]), call["function"]["arguments"]
        value = (json.loads(arguments) if isinstance(arguments, str) else arguments)[
            _TOOLS[name][0]
        ]
    except (ValueError, TypeError, LookupError):
        return name, None
    if name == "final_answer":
        return name, text_of(value)
    return name, value if isinstance(value, str) and "\0" not in value else None


def _correction(name: str) -> str:
    if name not in _TOOLS:
        return f"There is no tool `{name}`. The tools are {' and '.join(_TOOLS)}."
    return f'The arguments must be a JSON object such as {{"{_TOOLS[name][0]}": "…"}}.'


def _bash(task: Task, command: str) -> str:
    """Runs one of the model's commands, and returns what the model is to be shown."""
    output = Capture(_OUTPUT_BYTES)
    deadline = time.monotonic() + _COMMAND_SECONDS
    # Through a file, since one argument can't hold a long script.
    script, log = (quote(f"{task.sandbox.scratch}/command.{end}") for end in ("sh", "log"))
    code = task.sandbox.execute(
        # The log keeps a server that was started in the background from holding the output open.
        f"{WITH_ORDERED_SEARCH}cat >{script}; rm -f {log}; "
        f'"$(command -v bash || echo sh)" {script} </dev/null >{log} 2>&1; '
        f"code=$?; cat {log}; exit $code",
        env=task.env,
        stdin=command.encode(errors="replace"),
        stdout=output,
        stderr=output,
        until=lambda: task.until() or time.monotonic() > deadline,
    )
    ending = "[stopped: it ran too long]" if code is None else f"[exit code {code}]"
    return f"{output.content().decode(errors='replace').rstrip()}\n{ending}".lstrip("\n")


def read(transcript: bytes) -> Reading:
    return read_events(transcript, _take)


def _take(reading: Reading, event: Event) -> None:
    if event["role"] == "tool":
        reading.add_result(event["tool_call_id"], event["content"])
    elif event["role"] == "assistant":
        step = Step(text_of(event.get("content")), text_of(event.get("reasoning_content")))
        reading.steps.append(step)
        for call in event.get("tool_calls", []):
            name, value = _understand(call)
            arguments = call.get("function") if value is None else {_TOOLS[name][0]: value}
            reading.add_call(step, call["id"], name, arguments, "bash_tool")
            if name == "final_answer" and value is not None:
                reading.final = value
                break
