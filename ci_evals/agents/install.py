"""Getting an agent's CLI and its settings into a sandbox."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from datetime import date

from ci_evals.agents.protocol import Task
from ci_evals.model.variant import McpServer, Variant
from ci_evals.sandbox.protocol import Tool
from ci_evals.sandbox.tools import npm_tool
from ci_evals.sandbox.transfer import Entry, put

MCP_START_SECONDS = 120
"""How long an MCP server may take to start, for every agent."""
REQUEST_TIMEOUT_MS = 3_600_000
"""How long a CLI waits for the gateway, which may hold a request during a rate limit."""


def npm_cli(program: str, package: str, tested: str, variant: Variant, *extras: str) -> Tool:
    """A CLI from npm, at the variant's `agent_version` or else at the `tested` one."""
    version = variant.agent_version or tested
    tool = npm_tool(program, f"{package}@{version}", *extras)
    # A tag such as "latest" moves, so its install is cached for one day.
    return tool if version[0].isdigit() else replace(tool, name=f"{tool.name}-{date.today()}")


def write_settings(task: Task, folder: str, files: Mapping[str, str]) -> None:
    put(task.sandbox, folder, {name: Entry(text.encode()) for name, text in files.items()})


def _typed_remote(server: McpServer) -> dict[str, object]:
    """A remote MCP server in the settings of Claude Code and Copilot CLI."""
    return {"type": "sse" if server.sse else "http", "url": server.url, "headers": server.headers}


def mcp_table(
    variant: Variant, remote: Callable[[McpServer], dict[str, object]] = _typed_remote
) -> dict[str, dict[str, object]]:
    """A variant's MCP servers as a table for a CLI's settings.

    The CLIs agree on the keys for a command, but not for a URL, which `remote` gives.
    """
    return {
        name: remote(each) if each.url else each.model_dump(include={"command", "args", "env"})
        for name, each in variant.mcp_servers.items()
    }
