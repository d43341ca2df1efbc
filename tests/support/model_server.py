"""A model provider that follows a script, in all four APIs."""

import hashlib
import json
import re
import threading
from collections import Counter
from dataclasses import dataclass, field

from tests.support import wire_formats
from tests.support.http import Server

KEY = "sk-real-key-0123456789abcdef"
# The model that each agent is tested with.
MODELS = {
    "claude-code": "anthropic/claude-sonnet-4-6",
    "codex": "openai/gpt-5.5",
    "gemini": "google/gemini-2.5-pro",
    "opencode": "anthropic/claude-sonnet-4-6",
    "shell": "openai/gpt-5.5",
}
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

    def offers(self, name):
        return f'"name": "{name}"' in json.dumps(self.body.get("tools"))


@dataclass
class Reply:
    text: str = ""
    tool: tuple | None = None
    cut: bool = False
    gate: threading.Event | None = None
    """Holds the response after its first event, until it is set."""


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
            **{f"{name}_API_KEY": KEY for name in ("ANTHROPIC", "OPENAI", "GEMINI", "AI_GATEWAY")},
        }

    def answer(self, exchange):
        found = re.fullmatch(
            r"/v1/(messages|responses)|/v1(?:beta/openai)?/(chat)/completions|/v1beta/models/(.+):\w+",
            exchange.route,
        )
        if not found:
            return exchange.reply(404, {"error": {"message": "no such endpoint"}})
        body = json.loads(exchange.body)
        headers = {name.lower(): value for name, value in exchange.headers.items()}
        wire = found[1] or found[2] or "gemini"
        call = Call(wire, found[3] or body["model"], body, headers, exchange.path)
        self.calls.append(call)
        authorised = any(value.rpartition(" ")[2] == KEY for value in headers.values())
        reply = self.script(call) if authorised else Failure(401, "invalid key")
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
        exchange.send_response(200)
        exchange.send_header(
            "content-type", "text/event-stream" if streamed else "application/json"
        )
        exchange.send_header("transfer-encoding", "chunked")
        exchange.send_header("anthropic-organization-id", "the-account")
        exchange.end_headers()
        for part in parts:
            exchange.wfile.write(b"%x\r\n%s\r\n" % (len(part), part))
            if reply.cut:
                exchange.close_connection = True
                return
            if reply.gate:
                reply.gate.wait(120)
        exchange.wfile.write(b"0\r\n\r\n")
