"""An MCP server on stdio with one tool, which knows the port of each of a team's services."""

import json
import sys

PORTS = {"billing": 8123, "search": 9200}
TOOL = {
    "name": "find_port",
    "description": "Gives the port on which one of our services listens.",
    "inputSchema": {
        "type": "object",
        "properties": {"service": {"type": "string"}},
        "required": ["service"],
    },
}


def answer(method: str, params: dict) -> dict:
    if method == "initialize":
        about = {"capabilities": {"tools": {}}, "serverInfo": {"name": "ports", "version": "1"}}
        return {"result": {"protocolVersion": params["protocolVersion"], **about}}
    if method == "tools/list":
        return {"result": {"tools": [TOOL]}}
    if method == "tools/call":
        port = PORTS.get(params["arguments"].get("service"))
        text = f"It listens on {port}." if port else f"The services are {', '.join(PORTS)}."
        return {"result": {"content": [{"type": "text", "text": text}], "isError": not port}}
    return {"error": {"code": -32601, "message": "Unknown method"}}


for line in sys.stdin:
    asked = json.loads(line)
    if "id" in asked:
        reply = answer(asked["method"], asked.get("params", {}))
        print(json.dumps({"jsonrpc": "2.0", "id": asked["id"], **reply}), flush=True)
