from junitparser import JUnitXml


def test_a_public_reader_gets_each_trial_and_the_gate(repo, tmp_path):
    check = 'checks = [{ run = "cat docs/a.md; grep -q good docs/a.md" }]\nfiles.docs = "docs"\n'
    repo.eval("a <b> & c", check).experiment(runs=4).write({"docs/a.md": "good"}).cli("run")
    repo.write({".gitignore": "/results/"}).commit()
    repo.write({"docs/a.md": "\x1b[31m\x00]]> <bad>"})
    repo.pipeline("--base", "main", code=1, merge=["--junit", tmp_path / "junit.xml"])
    report = JUnitXml.fromfile(str(tmp_path / "junit.xml"))
    (suite,) = report
    assert (suite.name, report.tests, report.failures, report.errors) == ("a", 5, 5, 0)
    assert [case.name for case in suite][-2:] == ["a <b> & c #4", "gate"]
    assert "]]> <bad>" in next(iter(suite)).result[0].text
