"""A scripted model behind the Chat Completions API. It reads one page and does what it says."""

import json
import re
from http.server import BaseHTTPRequestHandler
from shlex import quote
from typing import Any, ClassVar


def next_call(messages: list[dict[str, Any]]) -> tuple[str, dict[str, str]]:
    """The tool that the model calls next, with its arguments."""
    results = [each["content"] for each in messages if each["role"] == "tool"]
    topic = re.findall(r"sum|largest|count", messages[1]["content"])[0]
    if len(results) < 2:
        return "bash_tool", {"command": ["ls docs", f"cat docs/{topic}.md"][len(results)]}
    if len(results) == 2:
        example = re.findall(r"```sh\n(.*?)\n```", results[1], re.DOTALL)[0]
        return "bash_tool", {"command": f"echo {quote(example)} > answer.sh"}
    return "final_answer", {"answer": "I copied the example from the docs."}


class Model(BaseHTTPRequestHandler):
    """Answers each request with one tool call, and counts them."""

    requests: ClassVar[list[str]] = []

    def do_POST(self) -> None:
        asked = json.loads(self.rfile.read(int(self.headers["content-length"])))
        self.requests.append(self.path)
        name, arguments = next_call(asked["messages"])
        function = {"name": name, "arguments": json.dumps(arguments)}
        call = {"id": f"call_{len(asked['messages'])}", "type": "function", "function": function}
        message = {"role": "assistant", "content": None, "tool_calls": [call]}
        answer = {
            "model": asked["model"],
            "choices": [{"index": 0, "message": message, "finish_reason": "tool_calls"}],
            "usage": {"prompt_tokens": 20_000, "completion_tokens": 500},
        }
        body = json.dumps(answer).encode()
        self.send_response(200)
        self.send_header("content-type", "application/json")
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *arguments: object) -> None:
        """Keeps the server's log out of the demo's output."""
