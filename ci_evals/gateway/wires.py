"""The model endpoints that the gateway opens, and how each API wants to be addressed."""

import json
import re
from dataclasses import dataclass
from typing import Any
from urllib.parse import parse_qsl, urlencode, urlsplit

from ci_evals.model.variant import Provider, Wire

_PATHS: dict[Wire, re.Pattern[str]] = {
    "messages": re.compile(r"(?:/v1)?(?P<rest>/messages(?P<free>/count_tokens)?)"),
    "responses": re.compile(r"(?:/v1)?(?P<rest>/responses(?:/compact|(?P<free>/input_tokens))?)"),
    "chat": re.compile(r"(?:/v1|/v1beta/openai)?(?P<rest>/chat/completions)"),
    "gemini": re.compile(
        r"(?P<version>/v1(?:alpha|beta)?)?(?P<rest>/models/(?P<model>\w[\w.-]*):"
        r"(?:generateContent|streamGenerateContent|(?P<free>countTokens)))"
    ),
}
_VERSION = re.compile(r"/v1(alpha|beta)?$")
# Tools that the provider runs would reach the web from outside the sandbox, unmetered.
_HOSTED_TYPE = re.compile(r"web_search|web_fetch|mcp$|mcp_toolset")
_HOSTED_KEYS = {"googleSearch", "google_search", "urlContext", "url_context"}
_HOSTED_OPTIONS = ("mcp_servers", "web_search_options", "background")


@dataclass(frozen=True)
class Request:
    wire: Wire
    url: str
    model: str
    body: bytes
    streamed: bool
    free: bool
    """Only counts tokens, so it is neither billed nor a turn."""
    usage_added: bool
    """The client didn't ask for the stream's usage chunk, so it shouldn't get it."""


class Unroutable(Exception):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


def route(provider: Provider, target: str, body: bytes) -> Request:
    parts = urlsplit(target)
    for wire, base in provider.base_urls.items():
        if match := _PATHS[wire].fullmatch(parts.path):
            query = urlencode([pair for pair in parse_qsl(parts.query) if pair[0] != "key"])
            url = _root(wire, base, match) + match["rest"] + (f"?{query}" if query else "")
            return _request(wire, url, match.groupdict(), body)
    raise Unroutable(404, f"ci-evals opens only the model endpoints of `{provider.name}`.")


def _root(wire: Wire, base: str, match: re.Match[str]) -> str:
    if wire == "messages":
        return base.removesuffix("/v1") + "/v1"
    if wire == "gemini":
        stated = _VERSION.search(base)
        return _VERSION.sub("", base) + (match["version"] or (stated[0] if stated else "/v1beta"))
    return base


def _request(wire: Wire, url: str, path: dict[str, Any], body: bytes) -> Request:
    try:
        sent = json.loads(body)
    except (ValueError, RecursionError):
        sent = None
    if not isinstance(sent, dict):
        raise Unroutable(400, "The request's body must be a JSON object.")
    model = path.get("model") or sent.get("model")
    if not isinstance(model, str) or not model:
        raise Unroutable(400, "The request names no `model`.")
    streamed = bool(sent.get("stream")) or ":streamGenerateContent?" in url
    fields = {key: value for key, value in sent.items() if key not in _HOSTED_OPTIONS}
    if isinstance(tools := fields.get("tools"), list):
        fields["tools"] = [tool for tool in tools if not _hosted(tool)]
    options = fields.get("stream_options")
    options = options if isinstance(options, dict) else {}
    usage_added = wire == "chat" and streamed and not options.get("include_usage")
    if usage_added:
        fields["stream_options"] = options | {"include_usage": True}
    body = body if fields == sent else json.dumps(fields).encode()
    return Request(wire, url, model, body, streamed, bool(path.get("free")), usage_added)


def _hosted(tool: object) -> bool:
    return isinstance(tool, dict) and bool(
        _HOSTED_TYPE.match(str(tool.get("type"))) or _HOSTED_KEYS & tool.keys()
    )


def key_headers(provider: Provider, wire: Wire, key: str | None) -> dict[str, str]:
    if key is None:
        return {}
    if wire == "gemini":
        return {"x-goog-api-key": key}
    if wire == "messages" and provider.name != "vercel":
        return {"x-api-key": key}
    return {"authorization": f"Bearer {key}"}


def error_body(status: int, message: str) -> bytes:
    """One shape that the clients of all four APIs can read."""
    error = {"type": "invalid_request_error", "code": status, "message": message}
    return json.dumps({"type": "error", "error": error}).encode()
