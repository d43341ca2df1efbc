"""ci-evals.lock: the commit that each synced folder of evals is at."""

from collections.abc import Mapping
from typing import Annotated

import tomli_w
from pydantic import Field

from ci_evals.config.toml import read_toml, validate
from ci_evals.model.fields import Strict
from ci_evals.model.listing import Tree

LOCK_FILE = "ci-evals.lock"


class Locked(Strict):
    """The commit that one synced folder is at, and where it came from."""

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
    tables = {name: entry.model_dump() for name, entry in sorted(entries.items())}
    return "# Written by `ci-evals sync`. Commit it.\n\n" + tomli_w.dumps({"sync": tables})
