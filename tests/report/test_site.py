"""The report, opened from disk in a real browser."""

import shutil

import pytest

from tests.support.model_server import running
from tests.support.project import SOLVE
from tests.support.tools import need

MARKUP = "</script><img src=x onerror=document.title=1>"


@pytest.fixture
def page():
    need("chromium")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page()
        problems = []
        page.on("pageerror", lambda error: problems.append(error))
        page.on("console", lambda message: problems.append(message.text))
        page.on("request", lambda each: each.url.startswith("file:") or problems.append(each.url))
        yield page
        browser.close()
        assert problems == []


def test_from_the_leaderboard_to_a_failing_trials_patch(repo, model, page):
    from playwright.sync_api import expect

    wrong = f"echo '{MARKUP}' > out.txt"
    model.script = lambda call: running(wrong if "Task hard" in call.text else SOLVE)(call)
    repo.eval("easy").eval("hard/one #1").experiment("script")
    repo.experiment(agent="shell", models=["openai/gpt-5.5"], runs=2, label="GPT").cli("run")
    page.goto("file://" + repo.cli("report").stdout.strip())

    expect(page.locator("tbody strong")).to_have_text(["100%", "50%"])
    expect(page.get_by_role("img", name="Pass rate against")).to_be_visible()
    page.get_by_role("link", name="GPT").click()
    names = page.locator("tbody td:first-child")
    expect(names).to_have_text(["hard/one #1", "easy"])
    page.get_by_role("button", name="Eval").press("Enter")
    expect(names).to_have_text(["easy", "hard/one #1"])
    page.get_by_label("Filter evals").fill("HARD")
    expect(names).to_have_text(["hard/one #1"])
    page.get_by_role("link", name="0/2").press("Enter")
    page.get_by_role("link", name="Trial 2").click()
    expect(page.locator("#patch")).to_contain_text(f"+{MARKUP}")
    expect(page.locator("main")).to_contain_text("Expected stdout")
    expect(page.locator("img")).to_have_count(0)

    page.set_viewport_size({"width": 375, "height": 700})
    for name in ("History", "Evals", "Leaderboard"):
        page.get_by_role("link", name=name, exact=True).click()
        expect(page.locator("h1")).to_have_text(name)
        assert page.evaluate("document.documentElement.scrollWidth") == 375
    backgrounds = set()
    for scheme in ("light", "dark"):
        page.emulate_media(color_scheme=scheme)
        backgrounds.add(page.evaluate("getComputedStyle(document.body).backgroundColor"))
    assert len(backgrounds) == 2


def test_a_folder_with_other_files_is_not_overwritten(repo):
    repo.eval().experiment().write({"site/index.html": "mine"})
    assert "aren't a report" in repo.cli("report", "--output", "site", code=2).stderr
    assert repo.read("site/index.html") == "mine"
