"""The machine's own Python and Node, which bubblewrap and host sandboxes use."""

import os
import shutil
import sys
from collections.abc import Mapping
from pathlib import Path

SYSTEM_PATH = ("/usr/local/bin", "/usr/bin", "/bin", "/usr/local/sbin", "/usr/sbin", "/sbin")


def python() -> Path:
    """The interpreter behind this virtual environment."""
    return Path(getattr(sys, "_base_executable", sys.executable)).resolve()


def programs(environment: Mapping[str, str]) -> list[Path]:
    node = shutil.which("node", path=environment.get("PATH"))
    return [*([Path(node).resolve()] if node else []), python()]


def search_path(environment: Mapping[str, str], also: tuple[str, ...] = ()) -> str:
    own = [str(each.parent) for each in programs(environment)]
    first = [each for each in own if each not in SYSTEM_PATH]
    return os.pathsep.join(dict.fromkeys([*first, *also, *SYSTEM_PATH]))


def identity(environment: Mapping[str, str]) -> str:
    return " ".join(f"{each}@{each.stat().st_mtime_ns}" for each in programs(environment))
