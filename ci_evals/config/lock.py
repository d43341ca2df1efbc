"""ci-evals.lock: the commit that each synced folder of evals is at."""

import json
from collections.abc import Mapping
from typing import Annotated

from pydantic import Field

from ci_evals.config.toml import read_toml, validate
from ci_evals.model.checks import Strict
from ci_evals.model.files import Tree

LOCK_FILE = "ci-evals.lock"


class Locked(Strict):
    repo: str
    ref: str
    """As ci-evals.toml had it, even if `sync` was given another."""
    path: str
    commit: Annotated[str, Field(pattern=r"^[0-9a-f]{40}$")]


class _LockFile(Strict):
    sync: dict[str, Locked] = {}


def load_lock(tree: Tree) -> dict[str, Locked]:
    file = tree.files_even_if_ignored(LOCK_FILE).get("")
    return validate(_LockFile, read_toml(file), file.source).sync if file else {}


def lock_text(entries: Mapping[str, Locked]) -> str:
    lines = ["# Written by `ci-evals sync`. Commit it."]
    for name, entry in sorted(entries.items()):
        lines += ["", f"[sync.{json.dumps(name) if '.' in name else name}]"]
        lines += [f"{key} = {json.dumps(value, ensure_ascii=False)}" for key, value in entry]
    return "\n".join(lines) + "\n"
