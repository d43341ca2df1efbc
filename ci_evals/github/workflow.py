"""The workflow that `init` writes."""

import json
from collections.abc import Iterable, Sequence

from jinja2 import Environment, PackageLoader, StrictUndefined

WORKFLOW_FILE = ".github/workflows/evals.yml"


def workflow_text(
    source: str, branch: str, keys: Iterable[str], secrets: Sequence[str], folder: str = ""
) -> str:
    """The workflow file's text.

    `source` is what pip installs. `folder` is the project's, from the repository's root.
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
    return templates.get_template("evals.yml.j2").render(
        source=json.dumps(source),
        branch=json.dumps(branch),
        ref="'refs/heads/" + branch.replace("'", "''") + "'",
        keys=list(dict.fromkeys([*keys, *secrets])),
        secrets=secrets,
        folder=json.dumps(folder) if folder else "",
        selectors=("experiment", "eval", "suite", "model"),
    )
