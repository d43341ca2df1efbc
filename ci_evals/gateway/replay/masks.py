"""What a CLI, the machine or ci-evals itself adds to a request, and so no change can cause.

Whatever a command prints is left to controls. Each mask matches a few words of context around the
part that varies, and only that part, its groups, may differ.
"""

import re
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ci_evals.gateway.replay.values import Kind, Value


@dataclass(frozen=True)
class Mask:
    """One kind of text that may differ without a control."""

    reason: str
    pattern: re.Pattern[str]
    kind: Kind | None = None
    """What its groups hold, if the model may use that again."""
    marker: str = ""
    """Words of every match. If no file has them, there is no need to look for each match."""


class Masked(NamedTuple):
    """A live text with the recorded values in the masks' groups."""

    text: str
    values: tuple[Value, ...] = ()
    ignored: frozenset[str] = frozenset()
    """The patterns of `[replay] ignore` that changed it."""


def ignore_mask(pattern: str) -> Mask:
    return Mask("`[replay] ignore` lists it.", re.compile(pattern, re.MULTILINE), "ignored")


def _mask(reason: str, pattern: str, kind: Kind | None = None, *, marker: str = "") -> Mask:
    return Mask(reason, re.compile(pattern, re.MULTILINE | re.ASCII), kind, marker)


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
        "id",
    ),
    _mask(
        "Claude Code names a subagent by a random id, which later calls use.",
        r"^agentId: (\w+) \(use SendMessage with to: '(\w+)'",
        "id",
    ),
    _mask("Claude Code says how long a subagent took.", r"^duration_ms: (\d+)</usage>"),
    _mask(
        "Gemini CLI ends each result with the process group that the command ran in.",
        r"^Process Group PGID: (\d+)(?=\s*(?:</untrusted_context>)?\Z)",
        "pid",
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
        "time",
    ),
    _mask(
        "Copilot CLI starts each of the user's messages with the time.",
        r"<current_datetime>(\d{4}-[^<]+)</current_datetime>",
        "time",
        marker="<current_datetime>",
    ),
    _mask(
        "Copilot CLI keeps long output in a file that is named after the time.",
        r"/(\d{13}-copilot-tool-output-[\w-]+)\.txt",
        "id",
    ),
    _mask(
        "Copilot CLI names its session's folder in the system prompt.",
        r"/\.copilot/session-state/([0-9a-f]{8}-[0-9a-f-]{27})",
        "id",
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
        "id",
    ),
    _mask(
        "Claude Code names a background command by a random id, which later calls use.",
        r"\ACommand running in background with ID: (\w+)\.",
        "id",
    ),
    _mask(
        "A file's time in `ls -l` is the machine's, since git stores none.",
        r"^[-dl][-rwxsStT]{9}[.+]? +\d+ +\S+ +\S+ +\S+ ([A-Z][a-z]{2} +\d+ +[\d:]+) ",
        "time",
    ),
)


def apply_masks(
    recorded: str, live: str, masks: Sequence[Mask], is_file_text: Callable[[Collection[str]], bool]
) -> Masked:
    """Puts the recorded text into the masks' groups, if both texts have the same masks in order.

    Our own masks don't apply to words that are also the text of a file, which a change can edit.
    """
    theirs, ours = list(_matches(recorded, masks)), list(_matches(live, masks))
    if [mask for mask, _ in theirs] != [mask for mask, _ in ours]:
        return Masked(live)
    pieces, done, values, ignored, doubtful = [], 0, [], set(), set()
    for (mask, old), (_, new) in zip(theirs, ours, strict=True):
        for group in range(1, mask.pattern.groups + 1):
            was, now = old[group], new[group]
            if was is None or now is None or was == now or new.start(group) < done:
                continue
            pieces += [live[done : new.start(group)], was]
            done = new.end(group)
            if mask.kind and was and now:
                values.append(Value(mask.kind, was, now))
            if mask.kind == "ignored":
                ignored.add(mask.pattern.pattern)
            elif not mask.marker or is_file_text([mask.marker]):
                doubtful.add(new[0].strip())
    if doubtful and is_file_text(doubtful):
        return Masked(live)
    return Masked("".join([*pieces, live[done:]]), tuple(values), frozenset(ignored))


def _matches(text: str, masks: Sequence[Mask]) -> Iterator[tuple[Mask, re.Match[str]]]:
    """The masks' matches in order, less any that overlaps an earlier one."""
    found = ((mask, each) for mask in masks for each in mask.pattern.finditer(text))
    end = 0
    for mask, match in sorted(found, key=lambda each: each[1].start()):
        if match.start() >= end:
            end = match.end()
            yield mask, match
