"""Each real CLI, replayed from its own recording through the gateway."""

import json
import re

import pytest

from tests.support.model_server import MODELS, Reply, finish, running, shell
from tests.support.project import CHECK, SOLVE
from tests.support.tools import need

PAGES = {
    f"docs/{name}.md": f"About {name}: it takes 5 s.\n" for name in ("read", "unread", *"zyxcba")
}
SEARCH = "grep -rl About docs | head -3; grep -r takes docs | head -3; find docs -type f | head -3"
COMMANDS = (f"ls -la . docs; git log; {SEARCH}", "cat docs/read.md", SOLVE)


@pytest.fixture
def project(repo, model):
    need("docker", "registries")
    model.thinks = True
    repo.settings(sandbox="docker", retries={"trials": 0})
    return repo.eval(config=f'{CHECK}[files]\ndocs = "docs"').write(PAGES)


@pytest.mark.parametrize("agent", MODELS)
def test_an_unread_page_costs_nothing_and_a_read_one_forks_at_its_step(project, model, agent):
    def in_zone(zone):
        return project.experiment(agent=agent, models=[MODELS[agent]], env={"TZ": zone})

    # The two zones are 26 hours apart, so the CLI tells its model of another day.
    model.script = running(*COMMANDS)
    first = in_zone("Etc/GMT+12").trial()
    assert first["status"] == "passed", first["reason"]
    assert re.findall(r"docs/(\w).md", model.calls[1].text)[-9:] == [*"abc"] * 3

    model.calls.clear()
    in_zone("Etc/GMT-14")
    # All that a CLI adds is masked. The page keeps its size, which `ls -l` shows.
    project.stored("control.json.gz").unlink()
    replayed = project.write({"docs/unread.md": "About unread: it takes 9 s.\n"}).trial()
    assert (replayed["fork"], model.calls) == (None, [])
    assert (replayed["status"], replayed["replayed_turns"]) == ("passed", 4)
    assert (replayed["spent_usd"], replayed["cost_usd"]) == (0, first["cost_usd"])
    assert replayed["usage"] == first["usage"]

    forked = project.write({"docs/read.md": "About read: it takes 3 s.\n"}).trial()
    assert forked["status"] == "passed", forked["reason"]
    assert (forked["fork"]["step"], forked["fork"]["command"]) == (2, "cat docs/read.md")
    assert "+About read: it takes 3 s." in forked["fork"]["diff"].replace("Output: ", "")
    assert [call.turn for call in model.calls] == [2, 3]
    assert forked["spent_usd"] == pytest.approx(first["cost_usd"] / 2)


def test_a_subagent_replays_and_forks_on_its_own(project, model):
    def script(call):
        if "Read the page" in json.dumps(call.body["messages"][0]):
            return running("cat docs/read.md")(call)
        task = {
            "description": "Read",
            "prompt": "Read the page",
            "subagent_type": "general-purpose",
        }
        task["run_in_background"] = False
        return Reply(tool=("Agent", task)) if call.turn == 0 else running("", SOLVE)(call)

    model.script = script
    first = project.experiment(agent="claude-code", models=[MODELS["claude-code"]]).trial()
    model.calls.clear()
    replayed = project.write({"docs/unread.md": "Other."}).trial()
    assert (replayed["fork"], model.calls) == (None, [])
    assert replayed["replayed_turns"] == first["steps"] == 5
    forked = project.write({"docs/read.md": "Other."}).trial()
    assert forked["status"] == "passed", forked["reason"]
    assert forked["fork"]["command"] == "cat docs/read.md"


def test_a_path_of_the_recorded_session_works_before_and_after_a_fork(project, model):
    def script(call):
        saved = re.search(r"/home/agent/\S+/tool-results/\w+\.txt", call.text)
        commands = ("seq 99999", f"tail -1 {saved and saved[0]}", "cat docs/read.md")
        commands += (f"grep -q 99999 {saved and saved[0]} && {SOLVE}",)
        return shell(call, commands[call.turn]) if call.turn < 4 else finish(call)

    model.script = script
    first = project.experiment(agent="claude-code", models=[MODELS["claude-code"]]).trial()
    assert first["status"] == "passed", first["reason"]
    forked = project.write({"docs/read.md": "Other."}).trial()
    assert (forked["fork"]["step"], forked["status"]) == (3, "passed"), forked["fork"]


def test_a_background_command_of_claude_code_needs_no_control(project, model):
    waits = {"command": "sleep 5", "description": "Wait", "run_in_background": True}
    model.script = lambda call: finish(call) if call.turn else Reply(tool=("Bash", waits))
    project.experiment(agent="claude-code", models=[MODELS["claude-code"]]).trial()
    project.stored("control.json.gz").unlink()
    model.calls.clear()
    assert (project.write({"docs/unread.md": "Other."}).trial()["fork"], model.calls) == (None, [])


def test_a_process_of_the_recorded_session_can_be_written_to(project, model):
    def script(call):
        if call.turn == 0:
            return Reply(
                tool=(
                    "exec_command",
                    {"cmd": "head -1 > out.txt", "tty": True, "yield_time_ms": 300},
                )
            )
        session = int(re.search(r"session ID (\d+)", call.text)[1])
        typed = {"session_id": session, "chars": "hello\n", "yield_time_ms": 5000}
        return Reply(tool=("write_stdin", typed)) if call.turn == 1 else finish(call)

    model.script = script
    project.experiment(agent="codex", models=[MODELS["codex"]]).trial()
    replayed = project.write({"docs/unread.md": "Other."}).trial()
    assert (replayed["fork"], replayed["status"], replayed["spent_usd"]) == (None, "passed", 0)


@pytest.mark.parametrize(
    ("agent", "calls"),
    [
        ("gemini", [("grep_search", {"pattern": "About"}), ("glob", {"pattern": "docs/*.md"})]),
        ("opencode", [("grep", {"pattern": "About"}), ("glob", {"pattern": "docs/*.md"})]),
    ],
)
def test_a_clis_own_search_tools_list_files_by_name(project, model, agent, calls):
    model.script = lambda call: Reply(tool=calls[call.turn]) if call.turn < 2 else finish(call)
    project.experiment(agent=agent, models=[MODELS[agent]]).trial()
    listed = re.findall(r"\b([abcxyz]).md", model.calls[-1].text)
    assert listed[-12:] == [*"abcxyz"] * 2


def test_codex_has_bash_and_sees_output_and_errors_in_the_order_that_they_were_written(
    project, model
):
    mixed = 'for n in {1..99}; do echo "<$n>"; echo "<-$n>" >&2; done'
    model.script = running(f"""{mixed}; echo "[$(bash -c 'echo err >&2' 2>/dev/null)]" """)
    project.experiment(agent="codex", models=[MODELS["codex"]]).trial()
    result = model.calls[-1].body["input"][-1]["output"]
    assert re.findall(r"<(-?\d+)>", result) == [str(n * s) for n in range(1, 100) for s in (1, -1)]
    assert "[]" in result
