"""A Next.js app, and a model that repeats published trials in it through a real agent.

The trials' reads and searches are run word for word. Their edits, builds and requests were
published by kind alone, so each kind has one command here, which prints what that kind printed.
"""

import json
import re
from typing import Any

from tests.support.model_server import Call, Reply, finish, shell

Trial = dict[str, Any]

NEXT = "16.4.0-canary.38"
DOCS = "node_modules/next/dist/docs"
_PACKAGE = {
    "private": True,
    "scripts": {"dev": "next dev", "build": "next build", "start": "next start"},
    "dependencies": {"next": NEXT, "react": "19.3.1", "react-dom": "19.3.1"},
    "devDependencies": {
        "@types/node": "26.6.12",
        "@types/react": "19.3.4",
        "typescript": "5.9.3",
        "vitest": "4.1.12",
    },
}
_APP = {
    "package.json": json.dumps(_PACKAGE, indent=2),
    "tsconfig.json": '{"compilerOptions": {"jsx": "preserve", "skipLibCheck": true}}\n',
    # On two cores, checking types too brings a build near the 30 s after which Codex stops waiting.
    "next.config.ts": "export default { typescript: { ignoreBuildErrors: true } };\n",
    ".gitignore": "node_modules\n.next\n",
    "AGENTS.md": f"Read the pages in {DOCS} before you write any code.\n",
    "app/globals.css": "body { margin: 0; }\n",
    "app/layout.tsx": "export default function Layout({ children }: any) {\n"
    "  return <html><body>{children}</body></html>;\n}\n",
    "app/now/route.ts": "export const dynamic = 'force-dynamic';\n"
    "export const GET = () => Response.json([Date.now(), Math.random()]);\n",
    "app/id/route.ts": "export const dynamic = 'force-dynamic';\n"
    "export const GET = () => Response.json(crypto.randomUUID());\n",
    "app/sum.test.ts": "import { expect, test } from 'vitest';\n"
    "test('adds', () => expect(1 + 2).toBe(3));\n",
    # The image has no curl.
    "get.mjs": "const response = await fetch(`http://localhost:3000${process.argv[2]}`);\n"
    "console.log(response.status, (await response.text()).replace(/<script.*/s, ''));\n",
}
_NAMED_FILE = re.compile(
    r"(?<![\w/-])(?:app|lib|components|__agent_eval__)/[\w/\[\]-]+\.(?:tsx?|m?js)\b"
)
_EDIT = "echo '// Edited.' >> app/page.tsx"
_BUILD = "npm run build 2>&1 | tail -40"
_TYPECHECK = "npx tsc --noEmit 2>&1 | head -20"
_SERVE = "npm run {} >/tmp/server.log 2>&1 & until grep -q Ready /tmp/server.log; do sleep 1; done"


def app_files(trials: list[Trial]) -> dict[str, str]:
    """One app that has every source file which the trials name, so that no `cat` stops short."""
    named = set(_NAMED_FILE.findall(json.dumps(trials)))
    source = "export default function Part() {\n  return null;\n}\n"
    return dict.fromkeys(sorted(named), source) | _APP


def with_vitest(trial: Trial) -> Trial:
    """The same trial, running Vitest before its first build, or last if it has none."""
    steps = [step for turn in trial["turns"] for step in turn]
    at = next((at for at, each in enumerate(steps) if each["kind"] == "build"), len(steps))
    test = {"kind": "shell", "command": "cd /workspace; npx vitest run"}
    return trial | {"turns": [[*steps[:at], test, *steps[at:]]]}


def trial_of(trials: list[Trial], call: Call) -> Trial:
    return next(each for each in trials if f"Trial {each['id']}." in call.text)


def next_call(trials: list[Trial], call: Call) -> Reply:
    """What the trial that the system prompt names did next."""
    steps = [step for turn in trial_of(trials, call)["turns"] for step in turn]
    done = call.turn
    if call.wire == "responses":
        done = sum(each.get("name") == "exec_command" for each in call.body["input"])
        outputs = ["", *(str(each["output"]) for each in call.body["input"] if "output" in each)]
        running = re.search(r"session ID (\d+)", outputs[-1][:200])
        if running and steps[done - 1]["kind"] != "server":
            waiting = {"session_id": int(running[1]), "chars": "", "yield_time_ms": 120_000}
            return Reply(tool=("write_stdin", waiting))
    if done >= len(steps):
        return finish(call)
    step, built = steps[done], any(each["kind"] == "build" for each in steps[:done])
    if step["kind"] == "read":
        saved = re.findall(r"/home/agent/\S+/tool-results/\w+\.txt", call.text)
        return Reply(tool=("Read", {"file_path": saved[-1], "limit": 400}))
    if step.get("note") == "Write":
        file = {"file_path": f"/workspace/lib/step{done}.ts", "content": "export {};\n"}
        return Reply(tool=("Write", file))
    if call.wire == "responses" and step["kind"] == "server":
        start = "npm run start" + (" & echo $!; wait" if step.get("note") else "")
        return Reply(tool=("exec_command", {"cmd": start, "yield_time_ms": 5000}))
    command = step.get("command") or f"cd /workspace; {_command(step, built)}"
    if call.wire == "responses":
        return Reply(tool=("exec_command", {"cmd": command, "yield_time_ms": 30_000}))
    return shell(call, command)


def _command(step: Trial, built: bool) -> str:
    kind, note = step["kind"], step.get("note", "")
    path = "/id" if "UUIDs" in note else "/now" if "apprandom" in note else "/"
    if kind == "server":
        build = f"{_BUILD}; " if "build and" in note else ""
        serve = _SERVE.format("start" if built else "dev")
        stop = "kill $(grep -l next-server /proc/[0-9]*/comm | cut -d/ -f3); rm /tmp/server.log"
        return f"{build}{serve}; node get.mjs {path}; cat /tmp/server.log; {stop}"
    by_note = {
        "with edit": f"{_EDIT}; {_BUILD}",
        "with tsc": f"{_EDIT}; {_TYPECHECK}",
        "cleanup": "git checkout tsconfig.json; rm -f tsconfig.tsbuildinfo; git status --short",
        "git clean dry run": "git clean -ndx",
        "greps built HTML": "grep -o '<body>.\\{40\\}' .next/server/app/index.html",
    }
    by_kind = {
        "build": _BUILD,
        "typecheck": _TYPECHECK,
        "http": f"node get.mjs {path}",
        "edit": _EDIT,
        "webfetch": "echo The sandbox has no network.",
    }
    printed = note.removeprefix("prints ") if note.startswith("prints ") else None
    return printed or by_note.get(note) or by_kind[kind]
