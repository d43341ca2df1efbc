import pytest

from ci_evals.sandbox.commands import failure_summary

NPM = """
> build
> npm run check --workspace=web

node:internal/modules/cjs/loader:1424
  throw err;
  ^

Error: Cannot find module 'ms'
    at Module._load (node:internal/modules/cjs/loader:1226:37)
Node.js v24.1.0
npm error Lifecycle script `check` failed with error:
npm error code 1
"""
PYTHON = 'Traceback (most recent call last):\n  File "a.py", line 1\nKeyError: 3\n'


@pytest.mark.parametrize(
    ("output", "first"),
    [
        (NPM, "Error: Cannot find module 'ms'"),
        (PYTHON, "KeyError: 3"),
        (
            "Welcome\n" * 999 + "src/a.ts(1,2): error TS2304\n" + "done\n" * 999,
            "src/a.ts(1,2): error TS2304",
        ),
        ("> test\n\nOnly 2 of 3.", "Only 2 of 3."),
    ],
)
def test_the_line_that_explains_comes_first(output, first):
    assert failure_summary(output).splitlines()[0] == first


def test_a_short_message_is_not_repeated():
    assert failure_summary("fatal: no such branch\n") == "fatal: no such branch"
