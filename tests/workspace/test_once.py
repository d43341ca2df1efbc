"""Setup gets as many tries as `retries.trials` says, and no more."""

from tests.support.project import CHECK


def counting(path, works_at):
    """Setup that counts its runs outside the sandbox, and fails until the stated one."""
    command = f"echo x >>{path}; [ $(wc -l <{path}) -ge {works_at} ]"
    return f"setup = [{command!r}]\n{CHECK}"


def test_setup_that_works_the_third_time_is_tried_three_times(repo, tmp_path):
    repo.settings(sandbox="host", retries={"trials": 5})
    repo.eval(config=counting(tmp_path / "runs", works_at=3)).experiment()
    assert repo.trial()["status"] == "passed"
    assert [each["ending"] for each in repo.attempts()] == [*["setup_fault"] * 2, "finished"]


def test_setup_that_never_works_is_not_retried_again_for_each_trial(repo, tmp_path):
    repo.settings(sandbox="host", retries={"trials": 2})
    repo.eval(config=counting(tmp_path / "runs", works_at=99)).experiment(runs=3)
    said = repo.cli("run", "--jobs", "1", code=3).stderr
    assert (tmp_path / "runs").read_text().count("x") == 3
    assert said.count("tried again") == 2
