"""A Harbor task's build context, by the rules of Docker's own command line."""

import pytest

from ci_evals.formats.harbor.compose import built_from
from ci_evals.model.listing import file_of


@pytest.mark.parametrize(
    ("rules", "path", "kept"),
    [
        ("*.md", "a.md", False),
        ("*.md", "docs/a.md", True),
        ("**/*.md", "docs/a.md", False),
        ("readme.md", "README.md", True),
        ("**/node_modules", "a/b/node_modules/c/d.js", False),
        ("./build/", "build/a", False),
        ("*\n!src", "src/deep/a.py", True),
        ("docs\n!docs/keep.md", "docs/keep.md", True),
        ("# a.txt", "a.txt", True),
        ("*", "Dockerfile", True),
    ],
)
def test_what_is_left_out(rules, path, kept):
    context = {".dockerignore": file_of(".dockerignore", rules.encode()), path: file_of(path, b"")}
    assert (path in built_from(context).context) == kept
