"""Code, as editors save it."""

import pytest

from ci_evals.config.text import as_utf8


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_script_reaches_the_sandbox_as_plain_utf8(encoding):
    assert as_utf8("echo é".encode(encoding)) == "echo é".encode()


def test_a_script_in_another_encoding_keeps_its_bytes():
    script = "# coding: latin-1\n'é'".encode("latin-1")
    assert as_utf8(script) == script


def test_a_hidden_helper_in_utf16_is_read_like_any_other(repo):
    config = 'hidden = ["helper.js"]\n[[checks]]\nrun = "cat helper.js"\nstdout = "é"\n'
    repo.eval(config=config, files={"helper.js": "é".encode("utf-16")}).experiment()
    assert repo.trial()["status"] == "passed"
