"""A project with every kind of eval, and every key of evals and experiments, as of format 2.

It is only planned. A key that a later release adds belongs in a project of that release's own.
"""

import json

from tests.support.project import toml

SETTINGS = """
sandbox = "docker"
budget = { run_usd = 500, trial_usd = 2 }
timeouts = { setup = 100, grader = 50 }
judge = { model = "openai/gpt-5.5" }
skills = { paths = ["skills/*", "apart/*", "plug-in"] }
harbor = { allow_env = ["TASK_TOKEN"] }
prices."cursor/auto" = { input = 1, output = 2 }
[providers.own]
api = "openai"
base_url = "https://models.example.com/v1"
models = { fast = "openai/gpt-4.1" }
"""
WORLD = """
env = { MODE = "test" }
secrets = ["SHOP_TOKEN", "A_TOKEN"]
setup_secrets = ["INSTALL_TOKEN"]
allow_hosts = ["b.example.com", "*.example.org", "a.example.com:8443"]
registries = true
services.web = { command = "python3 -m http.server", ready = "true", timeout = 5 }
services.db = { image = "redis:7", env = { PORT = "6379" } }
"""
EVAL = f"""{WORLD}
suites = ["smoke"]
image = "python:3.12-slim"
setup = ["make"]
hidden = ["helpers/**"]
exclude = ["docs/blog/**"]
user = "root"
grade = "clean"
timeout = 120
one_turn = false
files = {{ "docs" = "docs", "README.md" = "docs/guide.md" }}
skills = ["skills/greeter"]
"""
CHECKS = """
checks = [
  { run = "cat", stdin = "a", stdout = "a", stderr = "", exit_code = 1, timeout = 30 },
  { run = "make", matches = "ok", not_matches = ["bad", "worse"], name = "builds" },
  { file = "*.txt", matches = ["^hello"], not_matches = "TODO", required = false },
  { ran = "make" },
  { not_ran = "curl" },
  { first_ran = "ls" },
  { answer = "done" },
  { judge = "It greets." },
  { tool = "search", server = "docs", args = "routing", min = 2, max = 3, before = "file_write" },
  { server = "docs", max = 0 },
  { tool = "shell", after = { skill = "greeter" }, before = { tool = "a", server = "b" } },
  { skill = "greeter", after = { tool = "a", server = "b", args = "c" } },
  { skill = "greeter", before = { skill = "other" } },
  { skill = "greeter", before = { args = "d" } },
]
"""
ANSWERED = 'checks = [{ answer = "done" }]\n'
FOLDERS = {
    "evals/defaults.toml": 'timeout = 300\nchecks = [{ not_ran = "sudo" }]\n',
    "evals/full/PROMPT.md": "Greet.\n",
    "evals/full/eval.toml": EVAL + CHECKS,
    "evals/full/helpers/secret.txt": "For the graders.\n",
    "evals/full/solution/out.txt": "hello\n",
    "evals/bare/PROMPT.md": "Do little.\n",
    "evals/first/PROMPT.md": "Start.\n",
    "evals/first/eval.toml": "one_turn = true\nsetup = []\n" + ANSWERED,
    "evals/in-place/PROMPT.md": "Install it.\n",
    "evals/in-place/eval.toml": 'grade = "in-place"\nchecks = [{ judge = "It is there." }]\n',
    "evals/in-place/EVAL.py": "def test_it():\n    pass\n".encode("utf-16"),
    "evals/in-place/solution/solve.sh": "true\n",
    "evals/whole/PROMPT.md": "Look around.\n",
    "evals/whole/eval.toml": 'files = { "." = "." }\n',
    "evals/group/defaults.toml": toml(
        template="templates/app",
        hidden=["*.golden"],
        hidden_files={"support": "evals-lib"},
        env={"GROUP": "1", "LEVEL": "1"},
    ),
    "evals/group/templated/PROMPT.md": "Extend the app.\n",
    "evals/group/templated/eval.toml": 'env = { LEVEL = "2" }\n' + ANSWERED,
    "evals/group/templated/package.json": '{"scripts": {"lint": "true"}}\n',
    "evals/group/templated/page.golden": "The page.\n",
    "evals/group/untemplated/PROMPT.md": "Start afresh.\n",
    "evals/group/untemplated/eval.toml": 'template = ""\n',
    "templates/app/package.json": '{"type": "module", "scripts": {"build": "true"}}\n',
    "templates/app/EVAL.ts": "import { test } from 'vitest'\ntest('builds', () => {})\n",
    "evals-lib/helper.ts": "export const one = 1\n",
    # As @vercel/agent-eval lays an eval out.
    "evals/vercel/PROMPT.md": "Add a page.\n",
    "evals/vercel/package.json": '{"type": "module", "scripts": {"build": "true"}}\n',
    "evals/vercel/package-lock.json": '{"lockfileVersion": 3}\n',
    "evals/vercel/app/page.tsx": "export default () => null\n",
    "evals/vercel/.claude/skills/greeter/SKILL.md": "---\nname: greeter\n---\nA copy.\n",
    "evals/vercel/__snapshots__/EVAL.tsx.snap": "// A snapshot.\n",
    "evals/vercel/EVAL.tsx": "test('is tidy', () => expect(transcript).toSatisfyCriterion('x'))\n",
}

EVIDENCE = {"required_paths": ["a.md"], "required_symbols": ["b"], "required_behaviors": ["c"]}
ROWS = [
    {"id": "where", "question": "Where is it?", "expected_evidence": EVIDENCE, "answer": "Here."},
    {"question": "Why is it so?", "expected_evidence": {"required_paths": ["a.md"]}},
]
QUESTIONS = {
    "evals/local/eval.toml": f'{WORLD}files = {{ docs = "docs" }}\nsetup = ["make"]\n',
    "evals/local/questions.jsonl": "\n".join(map(json.dumps, ROWS)),
    "evals/cloned/eval.toml": toml(repo="https://example.com/o/r", ref="v1"),
    "evals/cloned/questions.jsonl": json.dumps(ROWS[0]),
}

TASK = """
metadata = { tags = ["smoke", "kitchen"] }
agent = { timeout_sec = 300, user = 1000 }
verifier = { timeout_sec = 60, user = "root", env = { TOKEN = "${TASK_TOKEN:-none}" } }
solution = { env = { FAST = "1" } }
[environment]
workdir = "/app"
cpus = 1.5
memory = "2G"
build_timeout_sec = 120
network_mode = "allowlist"
allowed_hosts = ["Example.com"]
skills_dir = "/skills"
env = { MODE = "test" }
mcp_servers = [
  { name = "menu", url = "http://kitchen:8000/sse" },
  { name = "till", transport = "http", url = "http://kitchen:8001/mcp", headers = { a = "b" } },
  { name = "bell", transport = "stdio", command = "ring", args = ["twice"] },
]
[environment.healthcheck]
command = "true"
interval_sec = 1
timeout_sec = 2
start_period_sec = 3
retries = 4
"""
COMPOSE = """
services:
  main:
    build: {context: ., dockerfile: Main.dockerfile, args: [SIZE=2]}
    environment: [LEVEL=1, TASK_TOKEN]
    working_dir: /srv
    user: cook
    depends_on: [kitchen]
  kitchen:
    build: {context: ./kitchen, args: {DISH: soup}}
    command: serve --port 8000
    environment: {HOT: true}
    depends_on: [pantry]
    healthcheck: {test: "true", interval: 2s, timeout: 1m, start_period: 500ms, retries: 30}
  pantry: {image: "redis:7", entrypoint: [redis-server], user: 999, working_dir: /data}
"""
PHASES = """
agent = { network_mode = "allowlist", allowed_hosts = ["b.example.com", "a.example.com"] }
verifier = { network_mode = "public" }
environment = { docker_image = "python:3.12-slim", allow_internet = false, memory_mb = 512 }
"""
HARBOR = {
    **{
        f"evals/harbor/{name}/{path}": text
        for name in ("composed", "built", "pulled")
        for path, text in (
            ("instruction.md", f"<!-- a canary -->\nCook {name}.\n"),
            ("tests/test.sh", "echo 1 > /logs/verifier/reward.txt\n"),
        )
    },
    "evals/harbor/composed/task.toml": TASK,
    "evals/harbor/composed/environment/docker-compose.yaml": COMPOSE,
    "evals/harbor/composed/environment/Main.dockerfile": "FROM python:3.12-slim\n",
    "evals/harbor/composed/environment/kitchen/Dockerfile": "FROM python:3.12-slim\n",
    "evals/harbor/composed/solution/solve.sh": "true\n",
    "evals/harbor/built/task.toml": "",
    "evals/harbor/built/.harborignore": "*.log\n",
    "evals/harbor/built/tests/last.log": "Not uploaded.\n",
    "evals/harbor/built/environment/Dockerfile": "FROM python:3.12-slim\nCOPY . /app\n",
    "evals/harbor/built/environment/.dockerignore": "*.md\n",
    "evals/harbor/built/environment/ignored.md": "Not built in.\n",
    "evals/harbor/pulled/task.toml": PHASES,
    "evals/harbor/pulled/environment/start.txt": "The starting workspace.\n",
    "evals/harbor/pulled/solution/solve.sh": "true\n",
}

TYPED = [
    {"type": "contains", "value": "Hello", "case_sensitive": False, "scope": "subject"},
    {"check": "not_contains", "phrase": "Bye", "name": "stays"},
    {"type": "substring_all", "values": ["a", "b"], "scope": "body"},
    {"type": "regex", "pattern": "^h.llo$", "flags": "ms"},
    {"type": "absent_regex", "pattern": "(?i)oops", "text": "No slip"},
]
CASES = [
    {
        "id": 1,
        "prompt": "Greet Ada.",
        "files": ["evals/files/names.txt"],
        "expected_output": "A greeting.",
        "assertions": ["It greets.", {"text": "It is brief."}],
    },
    {"name": "described", "question": "Greet Bob.", "ground_truth": "A greeting."},
    {"id": "typed", "task": "Greet Cy.", "expectations": TYPED, "expected_output": "Unused."},
    {"id": "must", "prompt": "Greet Di.", "should_trigger": True, "expected_behavior": "Greets."},
    {"id": "must-not", "prompt": "Add up.", "should_trigger": False, "assertions": ["It adds."]},
    {"id": "expected", "prompt": "Wave.", "expected_skill": "greeter"},
    {"prompt": "Sit still.", "expected_skill": None},
]
TRIGGERS = [
    {"query": "Say hi.", "should_trigger": True},
    {"query": "Count.", "should_trigger": False},
]


def _skill(name):
    return f"---\nname: {name}\ndescription: What {name} does.\n---\nDo it.\n"


SKILLS = {
    "skills/greeter/SKILL.md": _skill("greeter"),
    "skills/greeter/references/words.md": "Hello, hi.\n",
    "skills/greeter/.env": "WITHHELD=1\n",
    "skills/greeter/evals/evals.json": json.dumps({"skill_name": "greeter", "evals": CASES}),
    "skills/greeter/evals/files/names.txt": "Ada\n",
    "skills/greeter/evals/trigger_set.json": json.dumps(TRIGGERS),
    "skills/adder/SKILL.md": _skill("adder"),
    "apart/sums/evals.json": json.dumps({"skill_name": "adder", "cases": CASES[1:2]}),
    "plug-in/.claude-plugin/plugin.json": '{"name": "plug-in"}',
    "plug-in/skills/left/SKILL.md": _skill("left"),
    "plug-in/skills/right/SKILL.md": _skill("right"),
    "plug-in/evals/evals.json": json.dumps([CASES[1], CASES[4]]),
}

CLAUDE = f"""{WORLD}
agent = "claude-code"
agent_version = "2.1.358"
models = ["anthropic/claude-sonnet-4-6", "anthropic/claude-haiku-4-5"]
effort = "high"
system_prompt = "Be brief."
disabled_tools = ["WebSearch", "WebFetch"]
runs = 3
evals = ["*", "!harbor/*"]
timeout = 900
max_turns = 20
scripts = ["build"]
setup = ["true"]
image = "node:22"
files = {{ "AGENTS.md" = "docs/guide.md" }}
skills = ["skills/*", "!skills/greeter"]
pricing = {{ input = 1, output = 2, cache_read = 0.1, cache_write = 1.5 }}
label = "Claude"
tier = 1
baseline = "without-skills"
mcp_servers.local = {{ command = "python3", args = ["server.py"], env = {{ LEVEL = "1" }} }}
mcp_servers.remote = {{ url = "https://example.com/mcp", headers = {{ a = "b" }}, sse = true }}
"""
EXPERIMENTS = {
    "claude": CLAUDE,
    "plain": toml(agent="claude-code", models=["anthropic/claude-sonnet-4-6"]),
    "without-skills": toml(extends="plain", without_skills=True),
    "with-skills": toml(extends="without-skills", skills=["skills/adder"], suites=["smoke"]),
    "extended": toml(extends="claude", evals=["full"], env={"MORE": "1"}),
    "archived": toml(extends="plain", archived=True),
    "shell": toml(
        agent="shell",
        models=["own/fast", "google/gemini-2.5-pro"],
        temperature=0,
        max_tokens=999,
        evals=["local", "greeter/*"],
    ),
    "codex": toml(agent="codex", models=["openai/gpt-5.5"], suites=["triggers"]),
    "gemini": toml(agent="gemini", models=["google/gemini-2.5-pro"], suites=["skills"]),
    "copilot": toml(agent="copilot", models=["openai/gpt-5.5"], evals=["bare"], optional=True),
    "cursor": toml(agent="cursor", models=["cursor/auto"], evals=["bare"], key_in_sandbox=True),
    "opencode": toml(agent="opencode", provider="vercel", models=["openai/gpt-5.5"]),
    "script": toml(agent="command", command="true"),
    "solution": toml(agent="reference"),
    "idle": toml(agent="noop"),
}

PROJECT = {
    "ci-evals.toml": SETTINGS,
    "docs/guide.md": "Say hello.\n",
    "docs/blog/news.md": "Left out.\n",
    **FOLDERS,
    **QUESTIONS,
    **HARBOR,
    **SKILLS,
    **{f"experiments/{name}.toml": text for name, text in EXPERIMENTS.items()},
}

# Each is made alone. Between them they touch every kind of input of every kind of eval.
EDITS = {
    "product": {"docs/guide.md": "Say hello twice.\n"},
    "skill": {"skills/greeter/references/words.md": "Hello.\n"},
    "graders": {
        "evals-lib/helper.ts": "export const one = 2\n",
        "evals/cloned/questions.jsonl": json.dumps(ROWS[0]).replace("a.md", "b.md"),
        "evals/harbor/built/tests/test.sh": "echo 0 > /logs/verifier/reward.txt\n",
        "apart/sums/evals.json": SKILLS["apart/sums/evals.json"].replace("A greeting", "A wave"),
    },
    "tasks": {
        "templates/app/index.js": "export {}\n",
        "evals/full/solution/out.txt": "hi\n",
        "evals/cloned/eval.toml": QUESTIONS["evals/cloned/eval.toml"].replace("v1", "v2"),
        "evals/harbor/composed/environment/kitchen/Dockerfile": "FROM python:3.13-slim\n",
        "skills/greeter/evals/files/names.txt": "Grace\n",
    },
}
