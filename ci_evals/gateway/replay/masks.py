"""What may differ between two runs of the same commands without counting as a fork.

Every mask is here. Each matches a few words of context around the part that varies, and only that
part, its groups, may differ. A needless fork costs money, and a missed one is a wrong result, so a
mask never applies to words that are also the text of a file: see `Comparer`.
"""

import re
from dataclasses import dataclass

_TIME = r"(\d+(?:\.\d+)? ?(?:ms|µs|s|min|m)(?: \d+(?:\.\d+)?s)?)\b"
_MONTH = r"(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)"


@dataclass(frozen=True)
class Mask:
    """One kind of text that varies from run to run."""

    reason: str
    pattern: re.Pattern[str]
    is_id: bool = False
    """Whether the agent may use it again or compare two, so that values must map one to one."""
    marker: str = ""
    """Words of every match. If no file has them, there is no need to look for each match."""


def _mask(reason: str, pattern: str, *, is_id: bool = False, marker: str = "") -> Mask:
    return Mask(reason, re.compile(pattern, re.MULTILINE | re.ASCII), is_id, marker)


MASKS = (
    _mask(
        "Codex starts each result with a random id and the time that it took.",
        r"\A(?:Chunk ID: (\w+)\n)?Wall time: ([\d.]+) seconds$",
        marker="Wall time: ",
    ),
    _mask(
        "Codex counts a result's tokens, which follow the length of its masked parts.",
        r"^Original token count: (\d+)(?=\nOutput:$)",
        marker="Original token count: ",
    ),
    _mask(
        "Codex names a command that is still running by a random number, which later calls use.",
        r"^Process running with session ID (\d{4,})$|<command_sessions>running (\d{4,})"
        + r"(?:,? (\d{4,}))?" * 3,
        is_id=True,
    ),
    _mask(
        "Claude Code names a subagent by a random id, which later calls use.",
        r"^agentId: (\w+) \(use SendMessage with to: '(\w+)'",
        is_id=True,
    ),
    _mask("Claude Code says how long a subagent took.", r"^duration_ms: (\d+)</usage>"),
    _mask(
        "Gemini CLI ends each result with the process group that the command ran in.",
        r"^Process Group PGID: (\d+)(?=\s*(?:</untrusted_context>)?\Z)",
        marker="Process Group PGID: ",
    ),
    _mask(
        "Claude Code tells the provider, in the system prompt, a hash of the request.",
        r"\Ax-anthropic-billing-header: (.*)\Z",
        marker="x-anthropic-billing-header: ",
    ),
    _mask(
        "Each CLI tells the model today's date.",
        r"(?:Today's date(?: is|:) |<current_date>)"
        r"(\d{4}-\d\d-\d\d|\w+,? \w+ \d+,? \d{4})",
    ),
    _mask(
        "Copilot CLI starts each of the user's messages with the time.",
        r"<current_datetime>(\d{4}-[^<]+)</current_datetime>",
        marker="<current_datetime>",
    ),
    _mask(
        "Copilot CLI keeps long output in a file that is named after the time.",
        r"/(\d{13}-copilot-tool-output-[\w-]+)\.txt",
        is_id=True,
    ),
    _mask(
        "Copilot CLI lists each background command with its process id and its age.",
        r"shellId: \S+, pid: (\d+), mode: \w+, status: [^,]+, elapsed: (\d+)s",
    ),
    _mask(
        "Claude Code tells the model the kernel's version, which is that of the machine.",
        r"^ *-? ?OS Version: Linux (\S+)$",
    ),
    _mask(
        "A CLI keeps long output and its own files in a folder that is named after its session.",
        r"/(?:\.claude/projects/[\w-]+|claude-\d+/[\w-]+)/([0-9a-f]{8}-[0-9a-f-]{27})"
        r"(?:/(?:tool-results|tasks)/(\w{8,}))?",
        is_id=True,
    ),
    _mask(
        "The workspace's one commit has another hash as soon as any file in it differs.",
        r"\b([0-9a-f]{7,40}) (?:\(HEAD -> main\) )?Initial commit\b|^commit ([0-9a-f]{40})"
        r"(?=.*\nAuthor: agent <agent@localhost>)",
        is_id=True,
    ),
    _mask(
        "`ls -l` shows times, link counts and sizes, which follow the disk and the clock.",
        rf"^[-dl][-rwxsStT]{{9}}[.+]?( +\d+) \w+ +\w+( +[\d.]+[KMG]? {_MONTH} +\d+ +[\d:]+) ",
    ),
    _mask("`ls -l` counts blocks.", r"^total ([\d.]+[KMG]?)\n(?=[-dl][-rwxsStT]{9})"),
    _mask(
        "Builds, servers, installs and test runners print how long they took.",
        r"(?:Compiled successfully|Compiled|Ready|Done|[Bb]uilt|Completed"
        r"|Finished TypeScript(?: config validation)?"
        r"|\d+ workers?(?: \(\d+/\d+\))?|Finalizing page optimization|\d+ packages?|up to date"
        rf"|\d+ (?:passed|failed|tests?|warnings?)|(?:GET|POST) \S+ \d{{3}}) in {_TIME}",
    ),
    _mask(
        "Next.js also says how long its configuration, and each part of a request, took.",
        r"(?:Running next\.config\.\w+ took"
        rf"|\b(?:compile|render|next\.js|application-code):) {_TIME}",
    ),
    _mask(
        "A version 4 UUID is random, so an agent can only tell whether two are the same.",
        r"\b([0-9a-f]{8}-[0-9a-f]{4}-4[0-9a-f]{3}-[89ab][0-9a-f]{3}-[0-9a-f]{12})\b",
        is_id=True,
    ),
    _mask(
        "npm names the log of a failed command after the time.",
        r"/\.npm/_logs/(\d{4}-\d\d-\d\dT[\d_]+Z)-debug",
    ),
)
