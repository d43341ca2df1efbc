"""Checking, before any money is spent, that a run could work."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial

from ci_evals.agents.registry import agent_of
from ci_evals.config.keys import absent_key
from ci_evals.errors import CiEvalsError, UsageError
from ci_evals.gateway.direct import call_model
from ci_evals.gateway.ticket import Ticket
from ci_evals.graders.sequence import tools_of
from ci_evals.model.cell import Cell
from ci_evals.model.variant import Variant, Wire
from ci_evals.planning.checks import runnable_cells, spending_notices
from ci_evals.runner.lab import Lab, require_fit, scratch_lab
from ci_evals.runner.layers import provide_tools
from ci_evals.runner.manifests import default_image
from ci_evals.runner.progress import Progress
from ci_evals.sandbox.commands import require
from ci_evals.sandbox.protocol import Spec
from ci_evals.suite.project import Project

_PROMPT = "Reply with OK."
_MOST_TOKENS = 16


@dataclass(frozen=True)
class Check:
    name: str
    ok: bool
    detail: str = ""


def preflight(
    project: Project, sandbox: str | None, progress: Progress, *, live: bool
) -> Iterator[Check]:
    cells, notices = runnable_cells(project)
    yield Check("config", True, " ".join([f"Cells that can run: {len(cells)}.", *notices]))
    yield from _keys(project, cells)
    uses_model = any(cell.variant.model for cell in cells)
    try:
        with scratch_lab(project, sandbox, progress, uses_model=uses_model) as lab:
            require_fit(lab, cells)
            yield from _sandbox(lab, cells)
            if live:
                yield from _models(lab, cells)
    except UsageError as problem:
        yield Check("sandbox", False, str(problem))


def _callers(cells: Sequence[Cell]) -> list[Variant]:
    everyone = (each for cell in cells for each in (cell.variant, cell.judge))
    return list({each.name: each for each in everyone if each and each.model}.values())


def _keys(project: Project, cells: Sequence[Cell]) -> Iterator[Check]:
    for variant in _callers(cells):
        name = f"key of {variant.name}"
        if names := absent_key(variant.provider, project.environment):
            yield Check(name, False, f"Set {names} in the environment, or in .env.local.")
        else:
            yield Check(name, True)
            yield _checking(f"price of {variant.name}", partial(_price, project, variant))


def _price(project: Project, variant: Variant) -> str:
    return " ".join(spending_notices(project, [variant]))


def _sandbox(lab: Lab, cells: Sequence[Cell]) -> Iterator[Check]:
    plain = [cell for cell in cells if not cell.eval.machine]
    for image in dict.fromkeys(cell.image or default_image(cell.workspace()) for cell in plain):
        yield _checking(f"{lab.backend.kind} sandbox for {image}", partial(_start, lab, image))
    agents = (agent_of(cell.variant).tool(cell.variant) for cell in cells)
    for tool in dict.fromkeys(
        [*filter(None, agents), *(t for cell in cells for t in tools_of(cell))]
    ):
        yield _checking(f"tool {tool.name}", partial(provide_tools, lab, [tool]))


def _start(lab: Lab, image: str) -> None:
    with closing(lab.backend.start(Spec(image))) as sandbox:
        require(sandbox, "git --version && tar --version", "Looking for git and tar")


def _models(lab: Lab, cells: Sequence[Cell]) -> Iterator[Check]:
    """One request of a few tokens to each."""
    for variant in _callers(cells):
        provider = variant.provider
        wires = ("chat",) if variant.agent == "judge" else agent_of(variant).TRAITS.wires
        served = [wire for wire in (provider.base_urls if provider else ()) if wire in wires]
        if served and not absent_key(provider, lab.context.environment):
            yield _checking(f"model of {variant.name}", partial(_call, lab, variant, served[0]))


def _call(lab: Lab, variant: Variant, wire: Wire) -> None:
    assert variant.provider
    said = [{"role": "user", "content": _PROMPT}]
    cap = variant.provider.chat_token_cap
    contents = [{"role": "user", "parts": [{"text": _PROMPT}]}]
    model = {"model": variant.model}
    requests: dict[Wire, tuple[str, object]] = {
        "messages": ("/messages", {**model, "messages": said, "max_tokens": _MOST_TOKENS}),
        "responses": ("/responses", {**model, "input": said, "max_output_tokens": _MOST_TOKENS}),
        "chat": ("/chat/completions", {**model, "messages": said, cap: _MOST_TOKENS}),
        "gemini": (
            f"/models/{variant.model}:generateContent",
            {"contents": contents, "generationConfig": {"maxOutputTokens": _MOST_TOKENS}},
        ),
    }
    path, body = requests[wire]
    try:
        call_model(replace(lab.gateway, retries=1), Ticket(variant, lab.gateway.budget), path, body)
    except ConnectionError as problem:
        raise CiEvalsError(str(problem)) from None


def _checking(name: str, check: Callable[[], str | None]) -> Check:
    try:
        return Check(name, True, check() or "")
    except CiEvalsError as error:
        return Check(name, False, str(error))
