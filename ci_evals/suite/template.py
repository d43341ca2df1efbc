"""`template`: a folder that is laid under an eval's own files."""

import json
from typing import Any

from ci_evals.config.text import decode
from ci_evals.errors import UsageError
from ci_evals.model.eval import PROMPT_FILE
from ci_evals.model.listing import File, Listing, Tree, file_of, overlay
from ci_evals.suite.defaults import merge_tables
from ci_evals.suite.product_files import resolve_files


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
    try:
        manifest = json.loads(decode(file.read(), file.source))
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{file.source}: is not JSON ({error}), so it can't be merged.") from None
    if not isinstance(manifest, dict):
        raise UsageError(f"{file.source}: must hold a JSON object, to be merged with the other.")
    return manifest
