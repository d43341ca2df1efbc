"""defaults.toml: keys that a folder gives to every eval below it."""

from collections.abc import Sequence
from typing import Any

from ci_evals.model.listing import File, Listing, parents

DEFAULTS_FILE = "defaults.toml"


def defaults_above(name: str, listing: Listing) -> list[File]:
    """The defaults.toml files over the eval `name` in a listing of evals/, the farthest first."""
    paths = (DEFAULTS_FILE, *(f"{folder}/{DEFAULTS_FILE}" for folder in parents(name)))
    return [listing[path] for path in paths if path in listing]


def layered(configs: Sequence[dict[str, Any]]) -> dict[str, Any]:
    """Config files as one: the later value wins, tables merge, and checks add up."""
    whole: dict[str, Any] = {}
    for config in configs:
        checks = [*whole.get("checks", ()), *config.get("checks", ())]
        whole = merge_tables(whole, config) | {"checks": checks}
    return whole


def merge_tables(lower: dict[str, Any], upper: dict[str, Any]) -> dict[str, Any]:
    """`upper` over `lower`, key by key at every depth."""
    merged = dict(lower)
    for key, value in upper.items():
        both_tables = isinstance(value, dict) and isinstance(lower.get(key), dict)
        merged[key] = merge_tables(lower[key], value) if both_tables else value
    return merged
