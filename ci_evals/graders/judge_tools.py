"""The judge's tools. They read an archive of the workspace on the host, and can run nothing."""

import json
from itertools import islice
from typing import Any

from ci_evals.gateway.apis.client import function_spec
from ci_evals.sandbox.scan import Scan, inside

_MOST_LINES = 400
_MOST_HITS = 50
_LARGEST_FILE = 2 << 20
_LONGEST_RESULT = 30_000

_TEXT = {"type": "string"}
WORKSPACE_TOOLS = [
    function_spec("list_files", "Lists the files whose path starts with `prefix`.", prefix=_TEXT),
    function_spec(
        "read_file",
        f"Reads {_MOST_LINES} lines of a file.",
        path=_TEXT,
        first_line={"type": "integer"},
    ),
    function_spec(
        "search", "Finds exact text in the files under `prefix`.", text=_TEXT, prefix=_TEXT
    ),
]


def use_tool(name: str, arguments: Any, workspace: Scan | None) -> str:
    """Runs one of the judge's tool calls, and returns its result or an error, as JSON."""
    tools = {"list_files": _list, "read_file": _read, "search": _search}
    try:
        if workspace is None:
            raise KeyError(name)
        result = tools[name](workspace, arguments)
    except (TypeError, LookupError, ValueError, AttributeError):
        return json.dumps({"error": "There is no such tool or file, or an argument is wrong."})
    return json.dumps({"result": result[:_LONGEST_RESULT]})


def _paths(workspace: Scan, arguments: Any) -> list[str]:
    prefix = inside(arguments.get("prefix", "").lstrip("/")) or ""
    items = workspace.items.items()
    return sorted(path for path, item in items if item.kind == "file" and path.startswith(prefix))


def _lines(workspace: Scan, path: str) -> list[str]:
    if workspace.items[path].size > _LARGEST_FILE:
        return ["[too large to read]"]
    return workspace.entry(path).content.decode(errors="replace").splitlines()


def _list(workspace: Scan, arguments: Any) -> str:
    paths = _paths(workspace, arguments)
    more = [f"[and {len(paths) - _MOST_LINES} more]"] if len(paths) > _MOST_LINES else []
    return "\n".join(paths[:_MOST_LINES] + more)


def _read(workspace: Scan, arguments: Any) -> str:
    first = max(1, int(arguments.get("first_line", 1)))
    lines = _lines(workspace, inside(arguments["path"]) or "")[first - 1 : first - 1 + _MOST_LINES]
    return "\n".join(f"{number}: {line}" for number, line in enumerate(lines, first))


def _search(workspace: Scan, arguments: Any) -> str:
    hits = (
        f"{path}:{number}: {line[:200]}"
        for path in _paths(workspace, arguments)
        for number, line in enumerate(_lines(workspace, path), 1)
        if arguments["text"] in line
    )
    return "\n".join(islice(hits, _MOST_HITS))
