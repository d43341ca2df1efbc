"""Telling an install that met bad luck from one that can never work."""

import re

from ci_evals.sandbox.scan import Scan
from ci_evals.workspace import manifests
from ci_evals.workspace.patch import Patch

_HOST = re.compile(rb"://([\w.-]+\.[a-z]+)")
_NETWORK_TROUBLE = re.compile(
    r"ECONN|ENOTFOUND|ETIMEDOUT|EAI_AGAIN|ENOSPC|\bE(429|5\d\d)\b|FETCH_(429|5\d\d)|socket hang up"
    r"|Temporary failure|Could not (fetch|pull)|Max retries exceeded|Retrying \(Retry|No space left"
)


def is_transient(output: str) -> bool:
    """Whether an install failed for the network or the disk, and not for what it was to install."""
    return bool(_NETWORK_TROUBLE.search(output))


def names_new_host(output: str, patch: Patch, baseline: Scan) -> bool:
    """Whether the install failed on a host that the agent wrote into a manifest."""
    written = b"".join(
        e.content for path, e in patch.files.items() if manifests.is_written_by_hand(path)
    )
    paths = filter(manifests.is_written_by_hand, baseline.items)
    earlier = b"".join(baseline.entry(path).content for path in paths)
    hosts = set(_HOST.findall(written)) - set(_HOST.findall(earlier))
    return any(host.decode() in output for host in hosts)
