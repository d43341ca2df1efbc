"""The report, opened from disk in a real browser."""

import shutil
from itertools import pairwise

import pytest

from tests.support.model_server import running
from tests.support.project import CHECK, SOLVE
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
    expect(page.locator("h1")).to_have_text("hard/one #1")
    page.go_back()
    expect(names).to_have_text(["hard/one #1"])
    expect(page.locator("th[aria-sort]")).to_have_text("Eval")
    page.go_forward()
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


def test_from_a_pull_requests_regression_to_its_fork(repo, model, page):
    from playwright.sync_api import expect

    def follow(call):
        return running("true", "cat docs/a.md", SOLVE if "Greet" in call.text else "ls")(call)

    model.script = follow
    repo.write({"docs/a.md": "Greet.\n"}).eval("hello", CHECK + '[files]\ndocs = "docs"\n')
    repo.experiment(agent="shell", models=["openai/gpt-5.5"], runs=3).cli("run")
    base = repo.commit()
    earlier = repo.cells()["a/hello"]["trials"][0]["id"]
    repo.write({"docs/a.md": "List.\n"}).pipeline("--base", "main", code=1)
    site = repo.cli("report", "--plan", "../job-0/plan.json").stdout.strip()
    page.goto(f"file://{site}")

    expect(page.locator("h1")).to_have_text("❌ Regression")
    for said in (base[:7], "confirmed in fresh trials: 8/8 → 0/8", "Changed: docs/a.md"):
        expect(page.locator("main")).to_contain_text(said)
    page.get_by_role("link", name="Beside the base's trial").first.click()
    expect(page.locator("#fork")).to_contain_text("at step 2")
    expect(page.locator("#fork .passed")).to_have_text("+List.")
    left, right = page.locator(".sides").first.locator("> div").all()
    expect(left.locator("li").first).to_contain_text("Greet.")
    expect(right.locator("li").first).to_contain_text("List.")
    expect(page.locator("main")).to_contain_text("All done.")
    page.get_by_label("Left trial").select_option(index=6)
    page.get_by_role("button", name="Compare").click()
    expect(left.locator("h3")).to_contain_text("Fresh trials, change, trial 1")

    # A link that was shared before the change still opens, in a report that has no plan.
    repo.cli("report")
    page.goto(f"file://{site}#/trial/a/hello/{earlier}")
    page.reload()
    expect(page.locator("#patch")).to_contain_text("+hello")
    for path in repo.root.glob("report/cells/*"):
        path.write_text("")
    page.reload()
    expect(page.locator("h1")).to_have_text("Could not load this page")


def test_ten_variants_have_their_own_names_and_labels_that_do_not_overlap(repo, model, page):
    from playwright.sync_api import expect

    model.script = running(SOLVE)
    shell = {"agent": "shell", "models": ["openai/gpt-5.5"]}
    repo.eval().experiment("medium", **shell).experiment(
        "unpriced", agent="shell", models=["openai/x"]
    )
    repo.experiment("medium-notes", **shell, baseline="medium")
    for number in range(8):
        repo.experiment(f"v{number}", **shell, label="Same")
    repo.cli("run")
    page.goto("file://" + repo.cli("report").stdout.strip() + "#/leaderboard?sort=Variant")
    names = page.locator("table").first.locator("td:first-child a")
    expect(names).to_have_text(
        [*(f"Same (v{n})" for n in range(8)), "medium", "medium-notes", "unpriced"]
    )
    expect(page.locator("table").nth(1).locator("td")).to_contain_text(["medium-notes", "medium"])
    expect(page.locator("main")).to_contain_text("for want of a price or a score: unpriced")
    boxes = [each.bounding_box() for each in page.locator("text.label").all()]
    assert len(boxes) == 10
    assert all(a["y"] + a["height"] <= b["y"] for a, b in pairwise(boxes))


def test_a_folder_with_other_files_is_not_overwritten(repo):
    repo.eval().experiment().write({"site/index.html": "mine"})
    assert "aren't a report" in repo.cli("report", "--output", "site", code=2).stderr
    assert repo.read("site/index.html") == "mine"
