"""What `migrate`, `mend` and `prune --published` share: repacking the results branch."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

from ci_evals.errors import PublishError, UsageError
from ci_evals.git.repository import CommandError
from ci_evals.results.branch import evaluated_commit
from ci_evals.results.publish import source_branch
from ci_evals.results.pushing import Destination
from ci_evals.store.layout import cell_folder_of
from ci_evals.store.published import Published
from ci_evals.store.repacking import Repacking
from ci_evals.suite.project import Project


@dataclass(frozen=True)
class Repacked:
    """The result of a change to the results branch, or of its dry run."""

    branch: str
    trials: Counter[str]
    """How many trials were moved or pruned, by the folder of their cell."""
    unreadable: list[str]


def results_destination(project: Project, command: str) -> Destination:
    """The results branch. Raises `UsageError` if results have no branch of their own."""
    if project.settings.publish.branch:
        to = Destination(project, source_branch(project, command))
        if to.packed:
            return to
    raise UsageError(
        f"{command} is for a results branch, and ci-evals.toml names none under [publish]. Your "
        "results are the files in results/, which `ci-evals prune --older-than DAYS` thins out."
    )


def repack(
    to: Destination,
    change_of: Callable[[Published], Repacking],
    subject: str,
    *,
    dry_run: bool,
    fresh_history: bool = False,
) -> Repacked:
    """Makes a change to the results branch in one commit, and deletes the refs that it frees."""
    change, before = Repacking(), None

    def commit(tip: str | None) -> str | None:
        nonlocal change, before
        before = to.published(tip)
        if not (tip and before):
            raise UsageError(f"`origin` has no results on `{to.name}`. Publish some first.")
        change = change_of(before)
        if dry_run:
            return None
        evaluated = evaluated_commit(to.mirror.repository, [tip])
        made = to.commit(tip, to.push_packs(change).items(), subject, evaluated)
        return to.mirror.without_history(made or tip, to.author()) if fresh_history else made

    to.update(commit)
    try:
        if not dry_run:
            to.drop_unused_refs(before)
    except CommandError as error:
        raise PublishError(
            f"`{to.name}` is changed, but the files that it no longer needs could not be deleted: "
            f"{error}\nA later `ci-evals prune --published` deletes them."
        ) from None
    attempts = {each.id: each for each in change.affected}.values()
    unreadable = list(dict.fromkeys(map(str, change.unreadable)))
    return Repacked(to.name, Counter(map(cell_folder_of, attempts)), unreadable)
