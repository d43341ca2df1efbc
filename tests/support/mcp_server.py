"""MCP servers for tests: one as a script on stdio, and one over HTTP that wants a token."""

import json

from tests.support.http import Server

TOKEN = "docs-0123456789abcdef"
STDIO = """
import json, sys
for line in sys.stdin:
    asked = json.loads(line)
    hello = {"capabilities": {"tools": {}}, "serverInfo": {"name": "docs", "version": "1"}}
    hello["protocolVersion"] = asked.get("params", {}).get("protocolVersion")
    tools = {"tools": [{"name": "lookup", "inputSchema": {"type": "object"}}]}
    result = {"initialize": hello, "tools/list": tools}.get(asked.get("method"))
    answer = {"result": result} if result else {"error": {"code": -32601, "message": "No"}}
    if "id" in asked:
        print(json.dumps({"jsonrpc": "2.0", "id": asked["id"], **answer}), flush=True)
"""


class RemoteMcp(Server):
    """Speaks streamable HTTP, and as the protocol allows, refuses a request outside its session."""

    def __init__(self):
        super().__init__()
        self.methods = []
        self.down = False

    def answer(self, exchange):
        if self.down:
            return exchange.reply(503, {})
        if exchange.headers.get("authorization") != f"Bearer {TOKEN}":
            return exchange.reply(401, {"error": "a token is needed"})
        if exchange.command != "POST" or exchange.route != "/docs":
            return exchange.reply(405, {})
        asked = json.loads(exchange.body)
        method = asked.get("method")
        if method != "initialize" and exchange.headers.get("mcp-session-id") != "one":
            return exchange.reply(400, {"error": "no session"})
        self.methods.append(method)
        hello = {"capabilities": {"tools": {}}, "serverInfo": {"name": TOKEN, "version": "1"}}
        hello["protocolVersion"] = asked.get("params", {}).get("protocolVersion")
        tools = {"tools": [{"name": "lookup", "inputSchema": {"type": "object"}}]}
        result = {"initialize": hello, "tools/list": tools}.get(method)
        answer = {"result": result} if result else {"error": {"code": -32601, "message": "No"}}
        body = {"jsonrpc": "2.0", "id": asked.get("id"), **answer}
        return exchange.reply(200 if "id" in asked else 202, body, {"mcp-session-id": "one"})
