import shutil

import pytest

from tests.support.project import Repo


@pytest.fixture
def upstream(repo, tmp_path):
    upstream = Repo(tmp_path / "upstream", repo.env)
    upstream.git("init", "-q", "-b", "canary")
    for setting in ("uploadpack.allowFilter", "uploadpack.allowAnySHA1InWant"):
        upstream.git("config", setting, "true")
    upstream.eval("one").eval("two").write({"src/huge.txt": "not wanted"}).commit()
    source = f'[sync.up]\nrepo = "file://{upstream.root}"\nref = "canary"\npath = "evals"\n'
    repo.experiment().write({"ci-evals.toml": repo.read("ci-evals.toml") + source})
    repo.env["CI_EVALS_CACHE"] = str(tmp_path / "cache")
    return upstream


@pytest.mark.parametrize("ignored", ["", "/evals/up/\n"], ids=["committed", "ignored"])
def test_the_lock_decides_what_a_job_and_its_base_see(repo, upstream, tmp_path, ignored):
    assert "Run `ci-evals sync`" in repo.write({".gitignore": ignored}).cli("plan", code=2).stderr
    repo.cli("sync")
    repo.commit()
    assert upstream.git("rev-parse", "HEAD") in repo.read("ci-evals.lock")
    assert not list(tmp_path.glob("cache/**/huge.txt"))
    upstream.eval("two", files={"new.txt": "x"}).commit()
    repo.cli("sync")
    assert repo.actions("--base", "main") == {}

    repo.cli("sync", "canary")
    (cell,) = repo.plan("--base", "main")["cells"]
    assert (cell["eval"], "ci-evals.lock" in cell["changed_files"]) == ("up/two", True)
    repo.commit()
    repo.git("clone", "-q", ".", tmp_path / "job")
    shutil.rmtree(tmp_path / "cache")
    job = Repo(tmp_path / "job", repo.env)
    assert [each["target"] for each in job.plan("--base", "HEAD^")["cells"]] == [cell["target"]]
    assert job.trial("--eval", "up/two")["status"] == "passed"


def test_a_failed_sync_leaves_the_old_evals_and_lock(repo, upstream):
    repo.cli("sync")
    repo.commit()
    assert "Could not fetch `nowhere`" in repo.cli("sync", "nowhere", code=2).stderr
    upstream.git("rm", "-rq", "evals")
    upstream.commit()
    assert "holds no eval" in repo.cli("sync", "canary", code=2).stderr
    assert repo.git("status", "--short") == ""


def test_sync_does_not_replace_a_folder_that_it_did_not_fill(repo, upstream):
    assert "didn't put there" in repo.eval("up/mine").cli("sync", code=2).stderr
    assert (repo.root / "evals/up/mine/PROMPT.md").exists()


def test_a_base_whose_locked_commit_is_gone_is_an_error(repo, upstream):
    repo.write({".gitignore": "/evals/up/\n"}).cli("sync")
    lock = repo.read("ci-evals.lock")
    repo.write(
        {"ci-evals.lock": lock.replace(upstream.git("rev-parse", "HEAD"), "1" * 40)}
    ).commit()
    assert (
        "Could not fetch"
        in repo.write({"ci-evals.lock": lock}).cli("plan", "--base", "main", code=2).stderr
    )
