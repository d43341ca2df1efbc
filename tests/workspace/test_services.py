"""`[services]`, with a real database server among them."""

import json

from tests.support.project import CHECK
from tests.support.tools import need

PING = "python3 -c \"import socket; socket.create_connection(('localhost', 8123))\""
FETCH = "python3 -c \"import urllib.request as r; print(r.urlopen('http://localhost:8123/page').read())\""
WEB = f'[services.web]\ncommand = "python3 -u serve.py"\nready = {json.dumps(PING)}\n'
SERVE = (
    "import http.server as h, time; time.sleep(0.5); h.test(h.SimpleHTTPRequestHandler, port=8123)"
)
REDIS = """import socket, sys
with socket.create_connection(("db", 6379)) as db:
    db.sendall(" ".join(sys.argv[1:]).encode() + b"\\r\\n")
    print(db.recv(100).decode().split()[-1])
"""


def web_eval(repo):
    check = f"[[checks]]\nrun = {json.dumps(FETCH)}\nstdout = \"b'new'\\n\"\n"
    return repo.eval(config=WEB + check, files={"serve.py": SERVE, "page": "old"})


def test_a_service_runs_for_each_trial_and_for_grading_and_its_log_is_kept(repo, kind):
    web_eval(repo.settings(sandbox=kind)).experiment(command=f"{FETCH}; printf new > page", runs=2)
    repo.cli("run", "--jobs", "2")
    cell = repo.cells()["a/hello"]
    assert cell["passed"] == 2, cell["trials"][0]["reason"]
    assert [each["answer"] for each in repo.attempts()] == ["b'old'\n"] * 2
    shown = repo.cli("show", "--trial", cell["trials"][0]["id"]).stdout
    assert shown.count("GET /page") == 2


def test_a_service_that_cannot_start_is_an_error_before_the_agent_runs(repo):
    web_eval(repo).write({"evals/hello/serve.py": "import nowhere"}).settings(retries={"trials": 0})
    trial = repo.experiment(command="echo ran").trial(code=3)
    assert trial["reason"].startswith("The service `web` exited with 1.\nModuleNotFoundError")
    assert repo.attempts()[0]["answer"] == ""


def test_a_service_that_is_never_ready_names_its_check(repo):
    config = f'[services.slow]\ncommand = "sleep 99"\nready = "false"\ntimeout = 0.5\n{CHECK}'
    trial = repo.settings(retries={"trials": 0}).eval(config=config).experiment().trial(code=3)
    assert "`slow` was not ready after 0.5 s, by `false`" in trial["reason"]


def test_a_service_that_the_agent_broke_fails_the_trial(repo):
    trial = web_eval(repo).experiment(command="echo 'import nowhere' > serve.py").trial()
    assert trial["status"] == "failed"
    assert "The service `web` exited" in trial["reason"]


def test_a_database_image_is_reached_by_name_and_is_fresh_each_time(repo):
    need("docker")
    service = (
        '[services.db]\nimage = "redis:7"\ncommand = "redis-server"\nready = "redis-cli ping"\n'
    )
    check = '[[checks]]\nrun = "python3 db.py INCR n"\nstdout = ":{}\\n"\n'
    repo.eval("clean", service + check.format(1), {"db.py": REDIS})
    repo.eval("in-place", 'grade = "in-place"\n' + service + check.format(2), {"db.py": REDIS})
    repo.experiment(command="python3 db.py INCR n")
    assert "needs Docker" in repo.cli("run", code=2).stderr
    repo.settings(sandbox="docker").cli("run")
    assert [cell["passed"] for cell in repo.cells().values()] == [1, 1]
    assert [each["answer"] for each in repo.attempts()] == [":1\n"] * 2
    assert "Ready to accept connections" in repo.everything_stored()


def test_a_process_that_setup_leaves_running_gets_a_notice(repo):
    repo.eval(config=f'setup = ["sleep 77 >/dev/null 2>&1 & sleep 1"]\n{CHECK}').experiment()
    assert "setup left `sleep 77` running" in repo.cli("run").stderr
