"""A mistake exits 2, with the file, the key and the fix. An editor's habits are no mistake."""

import pytest

from tests.support.project import CHECK

EXPERIMENT, EVAL = "experiments/a.toml", "evals/hello/eval.toml"
CLAUDE = 'agent = "claude-code"\nmodels = ["anthropic/claude-sonnet-4-6"]\n'


@pytest.mark.parametrize(
    ("file", "content", "said"),
    [
        (
            EXPERIMENT,
            'agent = "noop"\nmodel = "x"',
            "`model` is not a known key. Did you mean `models`?",
        ),
        (EXPERIMENT, 'agent = "noop"\nruns = "4"', "`runs` must be a whole number"),
        (EXPERIMENT, 'agent = "noop"\nruns = 0', "`runs` must be greater"),
        (EXPERIMENT, 'agent = "claude"', "Did you mean `claude-code`?"),
        (EXPERIMENT, "agent = noop", "not valid TOML"),
        (EXPERIMENT, 'agent = "noop"\nextends = "a"', "goes in a circle"),
        (EXPERIMENT, 'agent = "noop"\nevals = ["helo"]', "Did you mean `hello`?"),
        (EXPERIMENT, 'agent = "command"', "`command` is missing"),
        (EXPERIMENT, 'agent = "codex"', "`models` is missing"),
        (EXPERIMENT, 'agent = "codex"\nmodels = ["gpt-5.5"]', "names no provider"),
        (EXPERIMENT, 'agent = "codex"\nmodels = ["google/gemini-2.5-pro"]', "no responses API"),
        (EXPERIMENT, CLAUDE + "temperature = 0", "can't honour `temperature`"),
        (EXPERIMENT, CLAUDE + 'effort = "hihg"', "Did you mean `high`?"),
        (EXPERIMENT, 'agent = "cursor"\nmodels = ["cursor/composer-2.5"]', "key_in_sandbox = true"),
        (
            EVAL,
            '[[checks]]\nrun = "x"\nstdot = ""',
            "`checks[1].stdot` is not a known key. Did you mean `stdout`?",
        ),
        (EVAL, '[[checks]]\nfile = "x"\nmatches = "("', "not a regular expression"),
        (EVAL, CHECK + 'suites = ["x"]', "belongs at the top"),
        (EVAL, 'hidden = ["helper/*"]\n' + CHECK, "matches no file"),
        (EVAL, CHECK + '[files]\n"dist" = "dist"', "build it in `setup`"),
        (EVAL, CHECK + '[files]\n"x" = "../x"', "outside the repository"),
        ("ci-evals.toml", 'sandbox = "dokcer"', "Did you mean `docker`?"),
        ("ci-evals.toml", "[budget]\nrun_usd = -1", "`budget.run_usd`"),
        ("evals/hello/PROMPT.md", "\n", "is empty"),
        ("evals/hello/EVAL.js", "", "rename it"),
        ("evals/hello/eval.py", "def test_it(): ...", "rename it to EVAL.py"),
        ("evals/hello/EVAL.test.ts", "", "rename it"),
        ("evals/hello/PROMPT.md", "Do it.".encode("utf-16-le"), "Save the file as UTF-8"),
        (EVAL, "exclude = ['docs\\']\n" + CHECK, "`exclude[1]` is not a pattern"),
        (EVAL, '[[checks]]\nfile = "[z-a]"', "`checks[1].file` is not a pattern"),
        ("evals/two/prompt.md", "Do it.", "rename it to PROMPT.md"),
        ("evals/set/questions.jsonl", '{"question": "Why?"', "line 1: is not JSON"),
    ],
)
def test_a_mistake_is_named_before_anything_runs(repo, file, content, said):
    repo.eval().experiment().write({"evals/set/code.py": "", file: content})
    message = repo.cli("run", code=2).stderr
    assert file in message
    assert said in message
    assert not (repo.root / "results").exists()


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ("plan --temperature 0", "--temperature: the agent `claude-code` can't"),
        ("plan --experiment a --model opus", "--model has `opus`, which is an alias"),
        ("plan --experiment a --model google/x", "--model: the provider `google` has no"),
        ("smoke b", "The name `b` matches no experiment"),
    ],
)
def test_a_mistake_in_a_flag_is_not_blamed_on_a_file(repo, arguments, said):
    repo.eval().write({EXPERIMENT: CLAUDE})
    assert said in repo.cli(*arguments.split(), code=2).stderr


def test_a_suite_past_the_limit_is_refused_until_it_is_narrowed(repo):
    for number in range(201):
        repo.eval(f"e{number}")
    repo.experiment(command="true", models=[f"openai/m{number}" for number in range(1000)])
    assert "201,000 cells" in repo.cli("plan", code=2).stderr
    assert len(repo.actions("--model", "m7")) == 201


def test_a_folder_or_file_with_an_s_too_many_is_refused(repo):
    repo.eval(files={"solutions/out.txt": "hello"}).experiment()
    assert "Rename it to solution/" in repo.cli("plan", code=2).stderr
    repo.eval(files={"solution/out.txt": "hello"}).cli("plan")
    (repo.root / EVAL).rename(repo.root / "evals/hello/evals.toml")
    assert "rename it to eval.toml" in repo.cli("plan", code=2).stderr


def test_a_plan_does_not_overwrite_the_settings(repo):
    settings = repo.eval().experiment().read("ci-evals.toml")
    repo.cli("plan", "--output", "ci-evals.toml", code=2)
    assert repo.read("ci-evals.toml") == settings


def test_an_eval_with_no_grader_is_refused(repo):
    assert "has no grader" in repo.eval(config="").experiment().cli("plan", code=2).stderr


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.encode("utf-8-sig"),
        lambda text: text.replace("\n", "\r\n").encode(),
        lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    ],
    ids=["bom", "crlf", "utf-16"],
)
def test_files_as_editors_save_them_give_the_same_plan(repo, save):
    row = '{"question": "Où?", "expected_evidence": {}}'
    repo.eval("é space").experiment(command="true", models=["openai/gpt-5.5"], optional=True)
    repo.write({"evals/set/questions.jsonl": f"\n{row}\n\n", "evals/set/code.py": ""})
    repo.write({".env": '\nexport OPENAI_API_KEY="sk-1"\nJUDGE_API_KEY=sk-2'})
    before = repo.plan()
    assert len(before["cells"]) == 2
    for pattern in ("**/*.toml", "**/*.md", "**/*.jsonl", ".env"):
        for path in repo.root.glob(pattern):
            path.write_bytes(save(path.read_text()))
    assert repo.plan() == before


def test_a_solve_script_with_windows_line_ends_runs(repo):
    repo.eval(files={"solution/solve.sh": "#!/bin/sh\r\necho hello > out.txt\r\n"})
    assert repo.experiment(agent="reference").trial()["status"] == "passed"


def test_a_misspelt_sandbox_does_not_blank_the_export(repo):
    repo.eval().experiment().settings(sandbox="dokcer").cli("export", code=2)
    assert not (repo.root / "agent-results.json").exists()


def test_config_that_is_not_read_is_pointed_out(repo):
    repo.eval().experiment().write({"experiments/b.yaml": "", "ci_evals.toml": ""})
    assert [each.split()[2] for each in repo.plan()["notices"]] == [
        "experiments/b.yaml.",
        "ci_evals.toml.",
    ]


def test_a_check_whose_program_is_missing_is_not_the_agents_failure(repo):
    repo.eval(config='[[checks]]\nrun = "pyhton3 main.py"\n').experiment()
    assert "needs pyhton3" in repo.trial(code=3)["reason"]
