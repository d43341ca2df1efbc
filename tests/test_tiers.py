"""Which tests `make quick` runs."""

import pytest

from tests.support import tools


def test_a_test_that_reaches_the_command_line_through_any_fixture_is_slow(model, request):
    assert request.node.get_closest_marker("slow")


def test_a_test_with_only_plain_fixtures_is_quick(tmp_path, request):
    assert not request.node.get_closest_marker("slow")


def test_the_quick_tier_does_not_even_look_for_a_real_part(monkeypatch):
    monkeypatch.setattr(tools, "quick", True)
    monkeypatch.setattr(tools, "_missing", pytest.fail)
    with pytest.raises(pytest.skip.Exception, match="needs docker"):
        tools.need("docker")


def test_a_missing_model_is_skipped_with_the_way_to_get_it(monkeypatch, tmp_path):
    look = tools._missing.__wrapped__
    monkeypatch.delenv(tools.OLLAMA_VARIABLE, raising=False)
    assert "provide_model" in look("ollama")
    monkeypatch.setenv(tools.OLLAMA_VARIABLE, str(tmp_path))
    assert "provide_model" in look("ollama")
    (tmp_path / "models").mkdir()
    assert look("ollama") is None
