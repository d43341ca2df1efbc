"""Finding the lines of a command's output that say why it failed."""

import re

# What package managers and runtimes print around every failure.
_NOISE = re.compile(
    r"\s*($|> |at |\^+$|npm (notice|warn|WARN)|\[notice\]|Node\.js v|throw er|raise |node:internal"
    r"|npm (error|ERR!)($| (A complete log|Lifecycle script|command|path|code \d|workspace))"
    r"|npm error location|Traceback \(most recent|ELIFECYCLE|error Command failed|info Visit)"
)
_CAUSE = re.compile(
    r"error\b|\bERR_|\bfatal\b|\bfailed\b|^FAIL|^E {2,}|exception\b|\bpanic|not found|no such file"
    r"|permission denied|cannot |can't |could not |refused|unknown instruction",
    re.IGNORECASE,
)
_MOST_LINES = 3
_LONGEST_LINE = 300


def explained(output: str, length: int = 3000) -> str:
    """The end of some output, after the lines that explain it, since views show only the start.

    Those are its first lines that name an error or, if none does, its last lines.
    """
    lines = [each.strip()[:_LONGEST_LINE] for each in output.splitlines() if not _NOISE.match(each)]
    causes = list(dict.fromkeys(filter(_CAUSE.search, lines)))[:_MOST_LINES]
    lead, output = "\n".join(causes or lines[-_MOST_LINES:]), output.strip()
    room = max(1, length - len(lead))
    rest = output if len(output) <= room else f"…{output[-room:]}"
    return rest if rest.startswith(lead) else f"{lead}\n\n{rest}"
