"""BuildKit: which Dockerfiles need it, and whether this machine has it.

Docker's classic builder rejects some of BuildKit's syntax, and silently builds the rest wrongly.
"""

import re
import subprocess
from collections.abc import Mapping

from ci_evals.config.text import as_utf8
from ci_evals.model.machine import Image

# The engine's own BuildKit has read heredocs since Docker 23.
_OLDEST_ENGINE = 23
_QUOTED = re.compile(r"""(?<!<)(?<!<-)("(\\.|[^"\\])*"|'[^']*')""")
_FEATURES = {
    "a heredoc": r"(RUN|COPY|ADD)\b.*\s\d*<<-?[\"']?[A-Za-z_]",
    "RUN --mount, --network or --security": r"RUN\s+--",
    "a COPY or ADD flag such as --chmod": r"(COPY|ADD)(\s+--\S+)*\s+--(?!from|chown)",
    "an automatic platform argument": (
        r"(ARG\b.*\s|FROM\b.*\$\{?)(TARGET|BUILD)(PLATFORM|OS|ARCH|VARIANT)\b"
    ),
}


def buildkit_features(image: Image) -> list[str]:
    """What an image's Dockerfile uses that only BuildKit builds correctly."""
    if image.name:
        return []
    text = as_utf8(image.context[image.dockerfile].read()).decode(errors="replace")
    joined = re.sub(r"\\[ \t]*\r?\n", " ", re.sub(r"(?m)^\s*#.*\n", "", text))
    lines = [_QUOTED.sub("", line).strip() for line in joined.splitlines()]
    return [
        feature
        for feature, pattern in _FEATURES.items()
        if any(re.match(pattern, line, re.IGNORECASE) for line in lines)
    ]


def missing_buildkit(environment: Mapping[str, str]) -> str | None:
    """What this machine must do to get BuildKit, or None if it has it."""
    if _docker(environment, "buildx", "version") is None:
        return "Install the Docker command line with its buildx plug-in"
    # An engine that isn't running is reported when a trial needs it.
    version = _docker(environment, "version", "--format", "{{.Server.Version}}") or ""
    major = version.partition(".")[0]
    if major.isdigit() and int(major) < _OLDEST_ENGINE:
        return f"Upgrade the Docker engine from {version} to {_OLDEST_ENGINE} or later"
    return None


def _docker(environment: Mapping[str, str], *arguments: str) -> str | None:
    try:
        return subprocess.run(
            ["docker", *arguments],
            env=environment,
            capture_output=True,
            text=True,
            timeout=30,
            check=True,
        ).stdout.strip()
    except (OSError, subprocess.SubprocessError):
        return None
