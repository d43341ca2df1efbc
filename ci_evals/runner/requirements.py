"""What must be there before anything runs: keys, secrets, and a sandbox of the right kind."""

from collections.abc import Callable, Iterable, Mapping

from ci_evals.config.secrets import missing_key
from ci_evals.errors import UsageError, collecting, listed_problems
from ci_evals.model.cell import Cell
from ci_evals.model.plan import Plan
from ci_evals.model.variant import Variant
from ci_evals.planning.builder import CellKey
from ci_evals.planning.sets import SetToFill
from ci_evals.runner.session import Session
from ci_evals.store.store import Store
from ci_evals.suite.project import Project
from ci_evals.workspace.manifests import setup_commands
from ci_evals.workspace.setup import check_mirrors
from ci_evals.workspace.variables import check_variables


def require_keys(
    project: Project, plan: Plan, sets: Mapping[CellKey, SetToFill], store: Store
) -> None:
    """Raises `UsageError` if a key is missing for work that is due.

    The base's key may be gone for good, as after a change of provider, so it isn't required.
    """
    confirming = {each.key for each in plan.cells if each.confirmations}
    paying = (each for key, each in sets.items() if key in confirming or each.stored(store).missing)
    for variant in dict.fromkeys(each.cell.variant for each in paying):
        require_key(project, variant)
    for judge in {each.cell.judge for each in sets.values() if each.cell.judge}:
        if names := missing_key(judge.provider, project.environment):
            raise UsageError(
                f"The judge needs {names}. Set it in the environment, in .env.local, or as an "
                "Actions secret."
            )


def require_key(project: Project, variant: Variant) -> None:
    if names := missing_key(variant.provider, project.environment):
        raise UsageError(
            f"`{variant.name}` needs {names}. Set it in the environment, in .env.local, or as an "
            f"Actions secret; or add optional = true to {variant.sources[0]} to leave it out."
        )


def require_world(session: Session, cells: Iterable[Cell], note: Callable[[str], None]) -> None:
    """Raises `UsageError` with all that the cells ask for, and can't have in this session."""
    project, notices = session.project, []
    problems: list[UsageError] = []
    for cell in cells:
        with collecting(problems):
            _require_images(session, cell)
            _require_secrets(project, cell)
            if cell.eval.machine:
                notices.append(check_variables(project, cell.eval))
            else:
                commands = setup_commands(cell)
                check_mirrors(cell.world, commands, project.environment, cell.eval.folder)
    if problems:
        raise UsageError(listed_problems(problems))
    for notice in dict.fromkeys(filter(None, notices)):
        note(notice)


def _require_secrets(project: Project, cell: Cell) -> None:
    if missing := [name for name in cell.secret_names if not project.environment.get(name)]:
        owner = cell.secret_owner(missing[0])
        raise UsageError(
            f"{owner}: needs the secret {' and '.join(missing)}. Set it in the environment or in "
            ".env.local. In Actions, add it as a secret and run `ci-evals init --update-workflow`."
        )


def _require_images(session: Session, cell: Cell) -> None:
    images = [name for name, service in cell.world.services.items() if service.image]
    is_task, kind = cell.eval.machine, session.backend.kind
    if is_task and images:
        raise UsageError(
            f"{cell.eval.folder}: a Harbor task can't have the service `{images[0]}`, which is an "
            "image. Add it to the task's compose file instead."
        )
    if (is_task or images) and not session.traits.runs_images:
        what = (
            "defines its own container" if is_task else f"has the service `{images[0]}`, an image"
        )
        named = session.project.settings.sandbox != "auto"
        fix = 'Set sandbox = "docker" in ci-evals.toml' if named else "Use Docker"
        raise UsageError(
            f"{cell.eval.folder}: {what}, so it needs Docker, but the sandbox is {kind}. {fix}, or "
            "select other evals."
        )
