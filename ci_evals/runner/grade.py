"""Grading in a clean room, for a new attempt and for a stored one alike."""

import re
import secrets
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import replace

from ci_evals.errors import GraderError, SandboxError, SetupError
from ci_evals.gateway.server import Door
from ci_evals.gateway.tunnel import proxy_environment
from ci_evals.graders.protocol import Grader, Room
from ci_evals.graders.sequence import Findings, graders_of, run_graders, tools_of
from ci_evals.model.cell import Cell
from ci_evals.model.trial import Attempt, CheckResult, Grade, Status, new_id, now
from ci_evals.runner import manifests
from ci_evals.runner.dependencies import parse_dependencies, with_dependencies
from ci_evals.runner.lab import Lab
from ci_evals.runner.layers import build_layer, provide_tools, run_setup, workshop
from ci_evals.runner.patch import Patch, apply_patch, decode_patch, decompress
from ci_evals.runner.prepare import Prepared, prepare
from ci_evals.runner.solution import apply_solution
from ci_evals.sandbox.locks import mark_used
from ci_evals.sandbox.protocol import Sandbox, Spec
from ci_evals.store.layout import DEPENDENCIES_FILE, PATCH_FILE

_LONGEST_DETAIL = 3000
_MOST_CHECKS = 500
_NETWORK_TROUBLE = re.compile(
    r"ECONN|ENOTFOUND|ETIMEDOUT|EAI_AGAIN|ENOSPC|\bE(429|5\d\d)\b|FETCH_(429|5\d\d)|socket hang up"
    r"|Temporary failure|Max retries exceeded|Retrying \(Retry|No space left"
)


def grade_stored(lab: Lab, cell: Cell, attempt: Attempt, fingerprint: str) -> Grade:
    def checks() -> list[CheckResult]:
        stored = lab.store.attachment(attempt, PATCH_FILE)
        if stored is None:
            raise GraderError(f"{PATCH_FILE} is missing. Restore it from git, or use --force.")
        patch = decode_patch(stored.read_bytes())
        prepared = _as_the_attempt_saw(lab, prepare(lab, cell), attempt)
        provide_tools(lab, tools_of(cell))
        return _in_clean_room(lab, cell, prepared, patch)

    return _grade(lab, fingerprint, checks)


def grade_in_place(lab: Lab, cell: Cell, sandbox: Sandbox, fingerprint: str) -> Grade:
    def checks() -> list[CheckResult]:
        findings = run_graders(_room(lab, cell, sandbox), graders_of(cell))
        return _settle(lab, cell, prepare(lab, cell).spec, findings)

    return _grade(lab, fingerprint, checks)


def _grade(lab: Lab, fingerprint: str, find: Callable[[], list[CheckResult]]) -> Grade:
    started = time.monotonic()
    status: Status
    try:
        checks = find()
    except (GraderError, SandboxError) as error:
        checks, status, reason = [], "error", str(error)
    else:
        failed = [check for check in checks if not check.passed]
        status = "failed" if failed else "passed"
        reason = ": ".join(filter(None, [failed[0].name, failed[0].detail])) if failed else ""
        if len(checks) > _MOST_CHECKS:
            checks = sorted(checks, key=lambda check: check.passed)[:_MOST_CHECKS]

    def clean(text: str) -> str:
        return lab.secrets.text(text)[:_LONGEST_DETAIL]

    return Grade(
        id=new_id(),
        fingerprint=fingerprint,
        status=status,
        reason=clean(reason),
        checks=tuple(
            check.model_copy(update={"name": clean(check.name), "detail": clean(check.detail)})
            for check in checks
        ),
        graded_at=now(),
        duration_s=round(time.monotonic() - started, 3),
    )


def _as_the_attempt_saw(lab: Lab, prepared: Prepared, attempt: Attempt) -> Prepared:
    stored = lab.store.attachment(attempt, DEPENDENCIES_FILE)
    if stored is None:
        return prepared
    try:
        wanted = parse_dependencies(decompress(stored.read_bytes()))
    except (ValueError, AttributeError) as error:
        raise GraderError(f"{stored} is damaged ({error}). Restore it from git.") from None
    spec = with_dependencies(lab, prepared.spec, prepared.dependencies or {}, wanted)
    return replace(prepared, spec=spec)


def _in_clean_room(lab: Lab, cell: Cell, prepared: Prepared, patch: Patch) -> list[CheckResult]:
    spec = prepared.spec
    if cell.eval.setup == () or not manifests.touches_manifest(patch.paths):
        findings = _examine(lab, cell, spec, lambda room: apply_patch(room, patch))
        return _settle(lab, cell, spec, findings)
    assert prepared.baseline
    before = prepared.baseline.items.keys()
    commands = manifests.install_commands((before - set(patch.deleted)) | patch.files.keys())

    def reinstall(sandbox: Sandbox) -> None:
        apply_patch(sandbox, patch)
        run_setup(lab, sandbox, commands)

    with _passing_layer(lab) as layer:
        try:
            build_layer(lab, spec, layer, reinstall)
        except SetupError as error:
            if _NETWORK_TROUBLE.search(str(error)):
                raise
            with workshop(lab, spec) as unpatched:
                run_setup(lab, unpatched, manifests.install_commands(before))
            return [CheckResult(name="Reinstalling", passed=False, detail=str(error))]
        findings = _examine(lab, cell, replace(spec, layer=layer), lambda room: None)
    return _settle(lab, cell, spec, findings)


@contextmanager
def _passing_layer(lab: Lab) -> Iterator[str]:
    layer = secrets.token_hex(16)
    # Listed, so that `prune` finds it if this process is killed.
    mark_used(lab.context, lab.backend.kind, layer)
    try:
        yield layer
    finally:
        with suppress(SandboxError):
            lab.backend.discard(layer)


def _examine(
    lab: Lab,
    cell: Cell,
    spec: Spec,
    change: Callable[[Sandbox], None],
    graders: Sequence[Grader] | None = None,
) -> Findings:
    with lab.cores, closing(lab.backend.start(replace(spec, tools=tools_of(cell)))) as sandbox:
        change(sandbox)
        # Where nothing should pass, one failure says it all, and a build takes long.
        thorough = cell.variant.agent != "noop"
        return run_graders(
            _room(lab, cell, sandbox), graders or graders_of(cell), thorough=thorough
        )


def _room(lab: Lab, cell: Cell, sandbox: Sandbox) -> Room:
    hosts = cell.eval.allow_hosts
    env = proxy_environment(sandbox.listen(Door(hosts).serve)) if hosts else {}
    return Room(cell, sandbox, env, lab.context.settings.timeouts.grader, lab.context.folder)


def _settle(lab: Lab, cell: Cell, spec: Spec, findings: Findings) -> list[CheckResult]:
    """A grader with no verdict fails the patch only if it can reach one without the patch."""
    checks = list(findings.checks)
    already_failed = not all(check.passed for check in checks)
    for grader, problem in findings.undecided.items():
        if not already_failed and not _works_without_patch(lab, cell, spec, grader):
            advice = (
                "with solution/ too"
                if cell.eval.solution
                else "unpatched too. If the task itself is to mend that, add a solution/ to show it"
            )
            headline, _, rest = problem.partition("\n")
            raise GraderError(f"{headline} (That happens {advice}.)\n{rest}".strip())
        checks.append(CheckResult(name="Grading", passed=False, detail=problem))
    return checks


def _works_without_patch(lab: Lab, cell: Cell, spec: Spec, grader: Grader) -> bool:
    def works() -> bool:
        changes: list[Callable[[Sandbox], None]] = [lambda room: None]
        if cell.eval.solution:
            # The tests may import a file that it is the agent's task to write.
            changes.append(lambda room: apply_solution(room, cell))
        return any(not _examine(lab, cell, spec, each, [grader]).undecided for each in changes)

    return bool(lab.once.get(("control", spec.layer, cell.variant, cell.eval, id(grader)), works))
