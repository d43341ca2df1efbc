"""A model provider that follows a script, in all four APIs."""

import hashlib
import json
import re
import threading
import time
from collections import Counter
from dataclasses import dataclass, field

from tests.support import provider_rules, wire_formats
from tests.support.http import Server

KEY = "sk-real-key-0123456789abcdef"
# The model that each agent is tested with.
MODELS = {
    "claude-code": "anthropic/claude-sonnet-4-6",
    "codex": "openai/gpt-5.5",
    "gemini": "google/gemini-2.5-pro",
    "opencode": "anthropic/claude-sonnet-4-6",
    "copilot": "anthropic/claude-sonnet-4-6",
    "shell": "openai/gpt-5.5",
}
_KEYED = ("ANTHROPIC", "OPENAI", "GEMINI", "AI_GATEWAY", "OPENROUTER", "AZURE_OPENAI")
_RESULT = re.compile(
    r'"type": "(tool_result|function_call_output)"|"role": "tool"|"functionResponse"'
)
_SHELLS = {
    "Bash": "command",
    "exec_command": "cmd",
    "run_shell_command": "command",
    "bash": "command",
    "bash_tool": "command",
}


def _words(value):
    if isinstance(value, dict):
        keys = ("content", "parts", "text", "functionResponse", "response", "output")
        value = [value[key] for key in keys if key in value]
    return value if isinstance(value, str) else "".join(map(_words, value))


@dataclass
class Call:
    wire: str
    model: str
    body: dict
    headers: dict
    path: str

    @property
    def text(self):
        return json.dumps(self.body)

    @property
    def turn(self):
        """How many tool results the conversation holds."""
        history = [self.body.get(key) for key in ("messages", "input", "contents")]
        return len(_RESULT.findall(json.dumps(history)))

    @property
    def first_words(self):
        """The text of the first message from the user, in a request of the judge's or `shell`'s."""
        return _words(next(each for each in self._history if each.get("role") == "user"))

    @property
    def last_words(self):
        """The text of the newest message or tool result."""
        return _words(self._history[-1])

    @property
    def _history(self):
        return next(self.body[key] for key in ("messages", "input", "contents") if key in self.body)

    def offers(self, name):
        return f'"name": "{name}"' in json.dumps(self.body.get("tools"))


@dataclass
class Reply:
    text: str = ""
    tool: tuple | None = None
    cut: bool = False
    gate: threading.Event | None = None
    """Holds the response after its first content, until it is set."""
    usage: dict | None = None
    """Token counts in the API's own keys, in place of the fixed ones."""


@dataclass
class Events:
    """A stream of just these events, each sent by itself."""

    events: list


@dataclass
class Failure:
    status: int
    message: str = "scripted failure"
    headers: dict = field(default_factory=lambda: {"retry-after": "0"})
    body: dict | None = None


def shell(call, command):
    name = next(name for name in _SHELLS if call.offers(name))
    described = {} if name in ("exec_command", "bash_tool") else {"description": "A step"}
    return Reply(tool=(name, {_SHELLS[name]: command, **described}))


def finish(call, text="All done."):
    return (
        Reply(tool=("final_answer", {"answer": text}))
        if call.offers("final_answer")
        else Reply(text)
    )


def running(*commands):
    """A model that runs these commands, one a turn, and then finishes."""

    def script(call):
        if call.turn < len(commands) and any(map(call.offers, _SHELLS)):
            return shell(call, commands[call.turn])
        return finish(call)

    return script


def signature(body, messages):
    """Binds a thinking block to the system prompt, tools and messages before it, as
    Anthropic does.
    """

    def seen(value):
        if isinstance(value, list):
            return [
                seen(each) for each in value if "x-anthropic-billing-header" not in str(each)[:60]
            ]
        if not isinstance(value, dict):
            return value
        if isinstance(value.get("content"), str):
            value = value | {"content": [{"type": "text", "text": value["content"]}]}
        return {key: seen(each) for key, each in value.items() if key != "cache_control"}

    bound = seen([body.get("system"), body.get("tools"), messages])
    return hashlib.sha256(json.dumps(bound, sort_keys=True).encode()).hexdigest()


def thinking_is_valid(body):
    messages = body.get("messages", [])
    return all(
        block["signature"] == signature(body, messages[:at])
        for at, message in enumerate(messages)
        for block in message["content"]
        if isinstance(block, dict) and block.get("type") == "thinking"
    )


class ModelServer(Server):
    def __init__(self):
        super().__init__()
        self.script = running()
        self.calls = []
        self.thinks = False
        """Whether Anthropic's format has thinking, bound to all that came before it."""
        self.new_account = False
        """Whether the models that are closed to new users are refused."""
        self.lacks = ()
        """The wire formats that it doesn't serve."""
        self.served = Counter()
        self._lock = threading.Lock()

    @property
    def environment(self):
        """Points the built-in providers here."""
        return {
            "ANTHROPIC_BASE_URL": self.url,
            "OPENAI_BASE_URL": f"{self.url}/v1",
            "GOOGLE_GEMINI_BASE_URL": self.url,
            "AI_GATEWAY_BASE_URL": f"{self.url}/v1",
            "OPENROUTER_BASE_URL": f"{self.url}/api/v1",
            "AZURE_OPENAI_ENDPOINT": f"{self.url}/",
            "ANTHROPIC_BEDROCK_MANTLE_BASE_URL": f"{self.url}/anthropic",
            "AWS_BEARER_TOKEN_BEDROCK": KEY,
            **{f"{name}_API_KEY": KEY for name in _KEYED},
        }

    def answer(self, exchange):
        found = re.fullmatch(
            r"(?:/anthropic|/openai|/api)?/v1/(messages|responses)"
            r"|(?:(?:/openai|/api)?/v1|/v1beta/openai|/openai/deployments/\w+)/(chat)/completions"
            r"|/v1beta/models/(.+):\w+",
            exchange.route,
        )
        if not found or found[1] in self.lacks:
            return exchange.reply(404, {"error": {"message": "no such endpoint"}})
        body = json.loads(exchange.body)
        headers = {name.lower(): value for name, value in exchange.headers.items()}
        wire = found[1] or found[2] or "gemini"
        call = Call(wire, found[3] or body["model"], body, headers, exchange.path)
        self.calls.append(call)
        authorised = any(value.rpartition(" ")[2] == KEY for value in headers.values())
        refusal = (
            provider_rules.refusal(call, self.new_account) if authorised else (401, "invalid key")
        )
        reply = Failure(*refusal) if refusal else self.script(call)
        if isinstance(reply, Events):
            return _send(exchange, list(map(wire_formats.frame, reply.events)), pause=0.02)
        if wire == "messages" and not thinking_is_valid(body):
            reply = Failure(400, "Invalid `signature` in `thinking` block")
        if isinstance(reply, Failure):
            error = {"type": "error", "error": {"type": "api_error", "message": reply.message}}
            return exchange.reply(reply.status, reply.body or error, reply.headers)
        return self._succeed(exchange, call, reply)

    def _succeed(self, exchange, call, reply):
        signed = (
            [signature(call.body, call.body["messages"])]
            if self.thinks and call.wire == "messages"
            else []
        )
        whole, events = getattr(wire_formats, call.wire)(
            call.model, reply.text, reply.tool, *signed
        )
        for event in (whole, *events) if reply.usage else ():
            holder = event.get("message") or event.get("response") or event
            if holder.get("usage"):
                holder["usage"] = reply.usage
        if call.wire == "chat" and not call.body.get("stream_options", {}).get("include_usage"):
            del events[-2]
        streamed = call.body.get("stream") or ":stream" in exchange.route
        parts = (
            list(map(wire_formats.frame, events))
            if streamed
            else [b" ", json.dumps(whole).encode()]
        )
        if not reply.cut:
            with self._lock:
                self.served.update(wire_formats.served(call.wire))
        opening = wire_formats.OPENING_EVENTS[call.wire] if streamed else 0
        kind = "text/event-stream" if streamed else "application/json"
        return _send(exchange, parts[: opening + 1] if reply.cut else parts, kind, reply, opening)


def _send(exchange, parts, kind="text/event-stream", reply=None, opening=0, pause=0):
    exchange.send_response(200)
    exchange.send_header("content-type", kind)
    exchange.send_header("transfer-encoding", "chunked")
    exchange.send_header("anthropic-organization-id", "the-account")
    exchange.end_headers()
    for number, part in enumerate(parts):
        exchange.wfile.write(b"%x\r\n%s\r\n" % (len(part), part))
        time.sleep(pause)
        if reply and reply.gate and number >= opening:
            reply.gate.wait(120)
    if reply and reply.cut:
        exchange.close_connection = True
    else:
        exchange.wfile.write(b"0\r\n\r\n")
