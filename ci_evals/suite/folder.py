"""An eval folder: PROMPT.md, graders, a solution and a starting workspace."""

import re
from typing import Annotated, Literal

from pathspec import GitIgnoreSpec
from pydantic import AfterValidator

from ci_evals.config.text import decode
from ci_evals.config.toml import read_toml, validate
from ci_evals.errors import UsageError
from ci_evals.model.cell import without
from ci_evals.model.checks import Check, Strict, Text
from ci_evals.model.eval import TEST_FILES, Eval
from ci_evals.model.files import File, Listing, Tree
from ci_evals.suite.files import refuse_submodules, resolve_files

PROMPT_FILE = "PROMPT.md"
CONFIG_FILE = "eval.toml"
SOLUTION_FOLDER = "solution/"
RESERVED_NAMES = (PROMPT_FILE, CONFIG_FILE, *TEST_FILES)
_TEST_IN_OTHER_LANGUAGE = re.compile(r"EVAL\.\w+")


def _host(host: str) -> str:
    if not re.fullmatch(r"(\*\.)?[A-Za-z0-9][A-Za-z0-9.-]*(:\d{1,5})?", host):
        raise ValueError(
            f'must be a host such as "api.example.com", "*.example.com" or "example.com:8443", '
            f"but is {host!r}"
        )
    return host.lower()


class EvalFile(Strict):
    suites: list[Text] = []
    image: Text | None = None
    setup: list[Text] | None = None
    hidden: list[Text] = []
    exclude: list[Text] = []
    allow_hosts: list[Annotated[str, AfterValidator(_host)]] = []
    grade: Literal["clean", "in-place"] = "clean"
    user: Literal["agent", "root"] = "agent"
    files: dict[str, Text] = {}
    checks: list[Check] = []


def load_folder(name: str, folder: str, listing: Listing, tree: Tree) -> Eval:
    refuse_submodules(listing)
    _refuse_misnamed(listing)
    config_name = f"{folder}/{CONFIG_FILE}"
    data = read_toml(listing[CONFIG_FILE]) if CONFIG_FILE in listing else {}
    config = validate(EvalFile, data, config_name)
    own = {
        path: file
        for path, file in listing.items()
        if path not in (PROMPT_FILE, CONFIG_FILE) and not path.startswith(SOLUTION_FOLDER)
    }
    hidden = _hidden(own, config.hidden, config_name)
    return Eval(
        name=name,
        folder=folder,
        prompt=_prompt(listing[PROMPT_FILE]),
        workspace={path: file for path, file in own.items() if path not in hidden},
        files=without(resolve_files(config.files, tree, config_name), tuple(config.exclude)),
        hidden=hidden,
        solution={
            path.removeprefix(SOLUTION_FOLDER): file
            for path, file in listing.items()
            if path.startswith(SOLUTION_FOLDER)
        },
        checks=tuple(config.checks),
        suites=tuple(config.suites),
        exclude=tuple(config.exclude),
        image=config.image,
        setup=None if config.setup is None else tuple(config.setup),
        allow_hosts=tuple(config.allow_hosts),
        grade=config.grade,
        root=config.user == "root",
    )


def _prompt(file: File) -> str:
    prompt = decode(file.read(), file.source)
    if not prompt.strip():
        raise UsageError(f"{file.source}: is empty. Write the task for the agent in it.")
    return prompt


def _hidden(own: Listing, patterns: list[str], config_name: str) -> Listing:
    for pattern in patterns:
        # A misspelt pattern would hand the answers to the agent.
        if not pattern.startswith("!") and not any(
            GitIgnoreSpec.from_lines([pattern]).match_files(own)
        ):
            raise UsageError(
                f"{config_name}: `hidden` has the pattern `{pattern}`, which matches no file of "
                "this eval. Correct or remove it."
            )
    matched = set(GitIgnoreSpec.from_lines(patterns).match_files(own)) if patterns else set()
    return {path: file for path, file in own.items() if path in matched or path in TEST_FILES}


def _refuse_misnamed(listing: Listing) -> None:
    """Under a wrong name, a grader or a solution would be ignored, and shown to the agent."""
    for path, file in listing.items():
        top, slash, _ = path.partition("/")
        if path in RESERVED_NAMES and file.mode == "link":
            raise UsageError(f"{file.source}: is a symbolic link. Replace it with the file itself.")
        if slash and top != top.lower() == SOLUTION_FOLDER.rstrip("/"):
            raise UsageError(f"{file.source}: rename the folder `{top}` to `solution`.")
        if slash or path in RESERVED_NAMES:
            continue
        # eval.py and eval.ts are plausible source files, so only a missing grader exposes those.
        for reserved in (PROMPT_FILE, CONFIG_FILE):
            if path.lower() == reserved.lower() and reserved not in listing:
                raise UsageError(f"{file.source}: rename it to {reserved}; the case matters.")
        if _TEST_IN_OTHER_LANGUAGE.fullmatch(path):
            raise UsageError(f"{file.source}: rename it to one of {', '.join(TEST_FILES)}.")
