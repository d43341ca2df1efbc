"""Rendering the workflow that `init` writes, and checking whether it is edited or stale."""

import json
import re
from collections.abc import Iterable, Sequence

from jinja2 import Environment, PackageLoader, StrictUndefined

from ci_evals.config.settings import Workflow
from ci_evals.model.digest import digest

WORKFLOW_FILE = ".github/workflows/evals.yml"
_STAMP = re.compile(r"^# Digests of the settings and of this file as written: (\w+) (\w+)\n", re.M)


def is_unedited(text: str) -> bool:
    """Whether a workflow is just as `init` wrote it. One with no digests may not be."""
    stamp = _STAMP.search(text)
    return bool(stamp and stamp[2] == _short_digest(text.replace(stamp[0], "", 1)))


def mismatches(text: str, settings: Workflow, secrets: Iterable[Sequence[str]]) -> list[str]:
    """The ways in which a workflow is stale. Each of `secrets` is a list of alternative names."""
    stamp, found = _STAMP.search(text), []
    if (stamp[1] if stamp else _settings_digest(Workflow())) != _settings_digest(settings):
        found.append("[workflow] has changed since it was written")
    passed = set(re.findall(r"\bsecrets\.(\w+)", text))
    if lacking := sorted({names[0] for names in secrets if names and passed.isdisjoint(names)}):
        found.append(f"it doesn't pass on {', '.join(lacking)}")
    return found


def workflow_text(
    settings: Workflow,
    *,
    source: str,
    action: str | None,
    branch: str,
    keys: Iterable[str],
    secrets: Sequence[str],
    folder: str,
) -> str:
    """The workflow file's text.

    `source` is what pip installs, unless there is an `action`. `folder` is the project's, from the
    repository's root.
    """
    # Jinja's own delimiters are taken by Actions' expressions.
    templates = Environment(
        loader=PackageLoader("ci_evals.github"),
        block_start_string="<%",
        block_end_string="%>",
        variable_start_string="<<",
        variable_end_string=">>",
        comment_start_string="<#",
        comment_end_string="#>",
        trim_blocks=True,
        keep_trailing_newline=True,
        undefined=StrictUndefined,
    )
    text = templates.get_template("evals.yml.j2").render(
        settings=settings,
        runs_on=json.dumps(settings.runs_on, ensure_ascii=False),
        action=action and json.dumps(action),
        source=json.dumps(source),
        branch=json.dumps(branch),
        ref="'refs/heads/" + branch.replace("'", "''") + "'",
        keys=list(dict.fromkeys([*keys, *secrets])),
        secrets=secrets,
        folder=json.dumps(folder) if folder else "",
        selectors=("experiment", "eval", "suite", "model"),
    )
    stamp = f"# Digests of the settings and of this file as written: {_settings_digest(settings)}"
    return text.replace("\n", f"\n{stamp} {_short_digest(text)}\n", 1)


def _settings_digest(settings: Workflow) -> str:
    return _short_digest(settings.model_dump(exclude_defaults=True))


def _short_digest(value: object) -> str:
    return digest(value)[:8]
