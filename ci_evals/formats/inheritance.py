"""What an eval inherits: keys from each defaults.toml above it, and files from its `template`."""

import json
from collections.abc import Sequence
from typing import Any

from ci_evals.config.files import resolve_files
from ci_evals.config.text import decode, read_json
from ci_evals.errors import UsageError
from ci_evals.formats.file_names import PROMPT_FILE
from ci_evals.model.eval import DEFAULTS_FILE
from ci_evals.model.listing import File, Listing, Tree, file_of, overlay, parents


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


def template_files(path: str, tree: Tree, owner: str) -> Listing:
    """The files of the template at `path`, which the config file `owner` names."""
    files = resolve_files({".": path}, tree, owner, key="template", from_evals=True)
    for inner, file in files.items():
        if "/" in inner and inner.rpartition("/")[2] == PROMPT_FILE:
            raise UsageError(
                f"{owner}: `template` holds {file.source}, so the agent would see that eval's "
                "graders. Name a folder with no eval in it."
            )
    return files


def over_template(template: Listing, own: Listing) -> Listing:
    """The eval's own files over the template's. A package.json in both is merged by key."""
    merged = {}
    for path in (each for each in own if each in template):
        if path.rpartition("/")[2] == "package.json":
            manifest = merge_tables(_manifest(template[path]), _manifest(own[path]))
            text = json.dumps(manifest, indent=2, ensure_ascii=False) + "\n"
            merged[path] = file_of(own[path].source, text.encode(errors="replace"))
    return overlay(template, {**own, **merged})


def _manifest(file: File) -> dict[str, Any]:
    invalid = "is not JSON ({error}), so it can't be merged."
    manifest = read_json(decode(file.read(), file.source), file.source, invalid)
    if not isinstance(manifest, dict):
        raise UsageError(f"{file.source}: must hold a JSON object, to be merged with the other.")
    return manifest
