"""A format is a loader and a line of the table, and a project loads from any tree."""

from ci_evals import api
from ci_evals.formats.registry import FOLDER_FORMATS
from ci_evals.git.repository import find_repository
from ci_evals.git.tree import CommitTree
from ci_evals.model.checks import RunCheck
from ci_evals.model.eval import Eval, Step
from ci_evals.model.plan import Selection
from ci_evals.suite.project import load_project


def load_lines(folder):
    """Each line of lines.txt is a message, which the agent must append to out.txt."""
    text = folder.files["lines.txt"].read().decode()
    *earlier, last = text.splitlines(keepends=True)
    steps = (*map(Step, earlier), Step(last, (RunCheck(run="cat out.txt", stdout=text),)))
    return [Eval(name=folder.name, folder=folder.path, steps=steps)]


def test_a_new_format_needs_only_its_loader_and_each_of_its_steps_counts(repo, monkeypatch):
    monkeypatch.setitem(FOLDER_FORMATS, "lines.txt", load_lines)
    monkeypatch.setattr("os.environ", repo.env)
    repo.write({"evals/two/lines.txt": "one\ntwo\n"})
    repo.experiment("appends", command="cat >>out.txt").experiment("last", command="cat >out.txt")
    project = api.load(repo.root)
    api.run(project)
    assert {each.variant: str(each.current.count) for each in api.results(project)} == {
        "appends": "1/1",
        "last": "0/1",
    }
    repo.write({"evals/two/lines.txt": "one\nthree\n"})
    planned = api.plan(api.load(repo.root))
    assert [each.action for each in planned.cells] == ["run", "run"]


def test_a_project_keeps_its_tree_under_another_selection(repo):
    commit = repo.eval("old").experiment().commit()
    repo.eval("new")
    tree = CommitTree(repo.root, find_repository(repo.root), commit)
    project = load_project(repo.root, Selection(), tree).reselected(Selection(runs=3))
    assert (list(project.evals), project.variants["a"].runs) == (["old"], 3)
