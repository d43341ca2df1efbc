"""An eval folder: PROMPT.md, graders, a solution and a starting workspace."""

import re
from dataclasses import replace
from typing import Annotated, Literal, TypeVar

from pathspec import GitIgnoreSpec
from pydantic import AfterValidator

from ci_evals.config.text import as_utf8, decode
from ci_evals.config.toml import read_toml, validate
from ci_evals.errors import UsageError
from ci_evals.model.checks import JudgeCheck, StatedCheck
from ci_evals.model.eval import CONFIG_FILE, PROMPT_FILE, TEST_FILES, VITEST_FILES, Eval
from ci_evals.model.fields import Glob, Seconds, Strict, Text
from ci_evals.model.listing import File, Listing, Tree, below, without
from ci_evals.suite.near_misses import is_by_product, refuse_misnamed, refuse_shown_solutions
from ci_evals.suite.product_files import refuse_submodules, resolve_files

SOLUTION_FOLDER = "solution/"
_OF_TESTS = (*TEST_FILES, *(f"__snapshots__/{name}.snap" for name in VITEST_FILES))
_SCRIPT = re.compile(r"\.[cm]?[jt]sx?$")
_JUDGE_MATCHER = re.compile(rb"\b(toSatisfyCriterion|toScoreAtLeast)\b")


def _host(host: str) -> str:
    if not re.fullmatch(r"(\*\.)?[A-Za-z0-9][A-Za-z0-9.-]*(:\d{1,5})?", host):
        raise ValueError(
            f'must be a host such as "api.example.com", "*.example.com" or "example.com:8443", '
            f"but is {host!r}"
        )
    return host.lower()


class EvalFile(Strict):
    """The keys of eval.toml."""

    suites: list[Text] = []
    image: Text | None = None
    setup: list[Text] | None = None
    hidden: list[Glob] = []
    exclude: list[Glob] = []
    allow_hosts: list[Annotated[str, AfterValidator(_host)]] = []
    grade: Literal["clean", "in-place"] = "clean"
    user: Literal["agent", "root"] = "agent"
    timeout: Seconds | None = None
    one_turn: bool = False
    files: dict[str, Text] = {}
    checks: list[StatedCheck] = []


Config = TypeVar("Config", bound=EvalFile)


def load_folder(name: str, folder: str, listing: Listing, tree: Tree) -> Eval:
    config = read_config(EvalFile, folder, listing)
    return build_eval(name, folder, _prompt(listing[PROMPT_FILE]), listing, config, tree)


def read_config(model: type[Config], folder: str, listing: Listing) -> Config:
    refuse_submodules(listing)
    refuse_misnamed(listing)
    data = read_toml(listing[CONFIG_FILE]) if CONFIG_FILE in listing else {}
    return validate(model, data, f"{folder}/{CONFIG_FILE}")


def build_eval(
    name: str, folder: str, prompt: str, listing: Listing, config: EvalFile, tree: Tree
) -> Eval:
    """Sorts an eval's files into its workspace, its hidden files and its solution."""
    config_name = f"{folder}/{CONFIG_FILE}"
    own = {
        path: file
        for path, file in listing.items()
        if path not in (PROMPT_FILE, CONFIG_FILE)
        and not path.startswith(SOLUTION_FOLDER)
        and not is_by_product(path)
    }
    hidden = _hidden(own, config.hidden, config_name)
    refuse_shown_solutions(folder, own.keys() - hidden.keys(), bool(below(listing, "solution")))
    return Eval(
        name=name,
        folder=folder,
        prompt=prompt,
        workspace={path: file for path, file in own.items() if path not in hidden},
        files=without(resolve_files(config.files, tree, config_name), tuple(config.exclude)),
        hidden=hidden,
        solution=below(listing, "solution"),
        checks=tuple(config.checks),
        suites=tuple(config.suites),
        exclude=tuple(config.exclude),
        image=config.image,
        setup=None if config.setup is None else tuple(config.setup),
        allow_hosts=tuple(config.allow_hosts),
        grade=config.grade,
        root=config.user == "root",
        timeout=config.timeout,
        one_turn=config.one_turn,
        judged=any(isinstance(each, JudgeCheck) for each in config.checks) or _asks_judge(hidden),
    )


def _asks_judge(hidden: Listing) -> bool:
    scripts = (file for path, file in hidden.items() if _SCRIPT.search(path))
    return any(_JUDGE_MATCHER.search(file.read()) for file in scripts)


def _readable_code(path: str, file: File) -> File:
    """A hidden file as it is copied: code is converted, since no test runner reads UTF-16."""
    is_code = file.mode != "link" and (_SCRIPT.search(path) or path in TEST_FILES)
    return replace(file, reader=lambda _: as_utf8(file.read())) if is_code else file


def _prompt(file: File) -> str:
    prompt = decode(file.read(), file.source)
    if not prompt.strip():
        raise UsageError(f"{file.source}: is empty. Write the task for the agent in it.")
    if "\0" in prompt:
        raise UsageError(f"{file.source}: holds NUL characters. Save the file as UTF-8.")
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
    return {
        path: _readable_code(path, file)
        for path, file in own.items()
        if path in matched or path in _OF_TESTS
    }
