"""However a project is checked out, it has the same fingerprints, or is refused with a reason."""

import shutil

import pytest

from tests.support.project import CHECK, Repo


def targets(repo):
    return [cell["target"] for cell in repo.plan()["cells"]]


@pytest.fixture
def project(repo):
    files = {
        "a b/é.txt": "one\ntwo\n",
        "run.sh": "#!/bin/sh\n",
        ".gitignore": "*.log\n",
        "x.log": "x",
    }
    repo.eval(files=files).experiment()
    (repo.root / "evals/hello/run.sh").chmod(0o755)
    (repo.root / "evals/hello/link").symlink_to("run.sh")
    return repo


def test_no_commit_no_git_and_ignored_as_a_whole(project):
    uncommitted = targets(project)
    project.write({".gitignore": "/evals/\n"}).commit()
    ignored = targets(project)
    project.write({".gitignore": ""}).commit()
    committed = targets(project)
    shutil.rmtree(project.root / ".git")
    assert uncommitted == ignored == committed == targets(project)
    assert project.trial()["status"] == "passed"
    assert "needs a git repository" in project.cli("plan", "--base", "main", code=2).stderr


def test_a_worktree_and_a_clone_with_autocrlf(project, tmp_path):
    project.eval(config='[[checks]]\nrun = "cat a*/*"\nstdout = "one\\ntwo\\n"\n').commit()
    project.git("worktree", "add", "-q", tmp_path / "worktree")
    project.git("clone", "-q", "-c", "core.autocrlf=true", ".", tmp_path / "windows")
    windows = Repo(tmp_path / "windows", project.env)
    assert b"\r\n" in (windows.root / "evals/hello/a b/é.txt").read_bytes()
    assert targets(project) == targets(Repo(tmp_path / "worktree", project.env)) == targets(windows)
    assert windows.trial()["status"] == "passed"


def test_a_project_in_a_subfolder_takes_files_from_beside_it(repo):
    inner = Repo(repo.root / "packages/evals", repo.env).write(
        {"ci-evals.toml": repo.read("ci-evals.toml")}
    )
    inner.eval(config=CHECK + '[files]\n"sdk" = "../sdk"\n').experiment(command="cp sdk/out.txt .")
    repo.write({"packages/sdk/out.txt": "hello\n"}).commit()
    assert inner.trial()["status"] == "passed"
    repo.write({"packages/sdk/out.txt": "bye\n"})
    assert inner.plan("--base", "main")["cells"][0]["changed_files"] == ["packages/sdk/out.txt"]


def test_a_submodule_in_an_eval_is_refused(project):
    project.commit()
    project.git("update-index", "--add", "--cacheinfo", f"160000,{'1' * 40},evals/hello/vendor")
    (project.root / "evals/hello/vendor").mkdir()
    assert "evals/hello/vendor is a git submodule" in project.cli("plan", code=2).stderr


def test_an_lfs_pointer_never_reaches_an_agent(project):
    pointer = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'a' * 64}\nsize 9\n"
    project.write({"evals/hello/big.bin": pointer}).commit()
    assert "git lfs pull" in project.cli("run", code=2).stderr
    assert project.attempts() == []


def test_a_huge_file_is_refused(project):
    with (project.root / "evals/hello/huge").open("wb") as file:
        file.truncate(513 << 20)
    assert "evals/hello/huge is over 512 MB" in project.cli("run", code=2).stderr


def test_a_filtered_file_reaches_the_agent_as_it_is_on_disk(repo):
    for way in ("clean", "smudge"):
        repo.git("config", f"filter.rot.{way}", "tr a-z n-za-m")
    repo.write({".gitattributes": "*.txt filter=rot\n", "docs/out.txt": "hello\n"})
    repo.eval(config=CHECK + '[files]\n"." = "docs"\n').experiment(command="cat out.txt").commit()
    repo.write({"docs/out.txt": "edited\n"}).cli("run", "--base", "main")
    assert sorted(each["answer"] for each in repo.attempts()) == ["edited\n", "hello\n"]


def test_a_link_in_files_that_would_dangle_brings_what_it_names(repo):
    repo.write({"AGENTS.md": "Rules.\n", "README.md": "Read.\n", "docs/a.md": "A.\n"})
    links = {"CLAUDE.md": "AGENTS.md", "docs/index.md": "../README.md", "docs/b.md": "a.md"}
    for name, target in (links | {"docs/up": "..", "docs/key": "../ci-evals.toml"}).items():
        (repo.root / name).symlink_to(target)
    repo.eval(config=CHECK + '[files]\n"CLAUDE.md" = "CLAUDE.md"\n"help" = "docs"\n')
    repo.experiment(command="cat CLAUDE.md help/index.md help/key; readlink help/b.md").cli("run")
    assert repo.attempts()[0]["answer"].split() == ["Rules.", "Read.", "a.md"]
    repo.commit()
    (cell,) = repo.write({"AGENTS.md": "Others.\n"}).plan("--base", "main")["cells"]
    assert cell["changed_files"] == ["AGENTS.md"]
