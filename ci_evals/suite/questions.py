"""A question set: each row of questions.jsonl is an eval."""

import json
import re
from collections.abc import Sequence
from dataclasses import replace
from shlex import quote

from ci_evals.config.text import decode
from ci_evals.config.toml import validate
from ci_evals.errors import UsageError
from ci_evals.model.digest import digest
from ci_evals.model.eval import (
    CONFIG_FILE,
    QUESTIONS_FILE,
    TEST_FILES,
    Checkout,
    Eval,
    Evidence,
    Question,
)
from ci_evals.model.fields import Strict, Text
from ci_evals.model.listing import File, Listing, Tree, file_of
from ci_evals.suite.folder import EvalFile, build_eval, read_config

SYSTEM_PROMPT = (
    "You answer questions about the codebase in the current folder. Explore it with the shell "
    "before you answer. Then answer briefly, citing the files and symbols that you rely on, as "
    "path:line. Don't change any file."
)


class SetFile(EvalFile):
    """The keys of eval.toml. `repo` and `ref` are for question sets alone."""

    repo: Text | None = None
    ref: Text | None = None


class _Row(Strict, extra="ignore"):
    id: str | int | None = None
    question: Text
    expected_evidence: Evidence
    answer: Text | None = None


def load_questions(
    name: str, folder: str, listing: Listing, tree: Tree, defaults: Sequence[File], ref: str | None
) -> list[Eval]:
    """An eval for each row of a question set. `ref` overrides the set's own."""
    stated = read_config(SetFile, folder, listing, defaults)
    config = stated.keys
    if bool(config.repo) != bool(config.ref):
        raise UsageError(f"{folder}/{CONFIG_FILE}: `repo` and `ref` go together. Add the other.")
    own = {path: file for path, file in listing.items() if path != QUESTIONS_FILE}
    shared = build_eval(name, folder, "", own, stated, tree)
    own_checks = config.checks and stated.owner("checks") == stated.own_file
    if own_checks or shared.solution or any(each in own for each in TEST_FILES):
        raise UsageError(
            f"{folder}: the judge alone grades a question. Remove checks, test files and "
            "solution/; a row's `answer` is its solution."
        )
    if not (config.repo or shared.workspace or shared.files):
        raise UsageError(
            f"{folder}: has no code to ask about. Add `repo` and `ref`, or [files], to eval.toml."
        )
    shared = replace(
        shared,
        setup=shared.setup or (),
        system_prompt=SYSTEM_PROMPT,
        judged=True,
        # Those of a defaults.toml are for the other evals below it.
        checks=(),
    )
    checkout = Checkout(config.repo, ref or config.ref) if config.repo and config.ref else None
    evals: dict[str, Eval] = {}
    for where, row in _rows(listing[QUESTIONS_FILE]):
        own_name = f"{name}/{_name(row, where)}"
        if own_name in evals:
            raise UsageError(f"{where}: repeats an earlier row's question or `id`. Remove one.")
        script = f"printf %s {quote(row.answer or '')}".encode()
        solution = {"solve.sh": file_of(where, script)} if row.answer else {}
        plain = replace(shared, name=own_name, prompt=row.question, solution=solution)
        evals[own_name] = Question(**vars(plain), evidence=row.expected_evidence, checkout=checkout)
    return list(evals.values())


def _rows(file: File) -> list[tuple[str, _Row]]:
    rows = []
    for number, line in enumerate(decode(file.read(), file.source).split("\n"), 1):
        where = f"{file.source}, line {number}"
        if not line.strip():
            continue
        try:
            parsed = json.loads(line)
        except (ValueError, RecursionError) as error:
            problem = getattr(error, "msg", "too deep")
            raise UsageError(
                f"{where}: is not JSON ({problem}). Put each row on one line."
            ) from None
        if not isinstance(parsed, dict):
            raise UsageError(
                f"{where}: must be an object, with `question` and `expected_evidence`."
            )
        rows.append((where, validate(_Row, parsed, where)))
    if not rows:
        raise UsageError(f"{file.source}: is empty. Add a question, or remove the file.")
    return rows


def _name(row: _Row, where: str) -> str:
    """A row's name, which never depends on its position, so that reordering changes nothing."""
    if row.id is None:
        return name_from_text(row.question)
    if not re.fullmatch(r"\w[\w.-]{0,99}", str(row.id)):
        raise UsageError(f"{where}: `id` may hold only letters, digits, dots and hyphens.")
    return str(row.id)


def name_from_text(prompt: str) -> str:
    """A name for an eval that has only its prompt to go by."""
    words = re.findall(r"[a-z0-9]+", prompt.lower())
    return "-".join([*words[:5], digest(prompt)[:6]])[-60:]
