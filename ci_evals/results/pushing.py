"""Changing a results branch atomically, in one commit."""

import random
import re
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from datetime import timedelta
from functools import cached_property

from ci_evals.config.event import current_event
from ci_evals.errors import PublishError, UsageError
from ci_evals.git.clones import WHOLE_HISTORY, Mirror
from ci_evals.git.remote import Remote
from ci_evals.git.repository import CommandError, default_branch
from ci_evals.model.digest import digest
from ci_evals.model.trial import now
from ci_evals.results.branch import TRAILER, evaluated_commit, mirror_of, published_at
from ci_evals.store.layout import PACKS_FOLDER, RESULTS_FOLDER
from ci_evals.store.packs import PACK_SUFFIX, make_packs
from ci_evals.store.published import Published
from ci_evals.store.repacking import Repacking, plan_repair
from ci_evals.suite.project import Project

_TRIES = 6
_BOT = {
    "NAME": "github-actions[bot]",
    "EMAIL": "41898282+github-actions[bot]@users.noreply.github.com",
}
# Patterns in the error of a refused push, each with advice. The first match is used.
_FIXES = (
    (
        "push protection|push cannot contain secrets",
        "A file of a trial holds what looks like a key. If it is not one, allow it by the link "
        "above.",
    ),
    (
        "GH013|rule violations",
        "A ruleset refuses it. The commit is unsigned, so exempt the branch from that ruleset.",
    ),
    ("", "Check that you may push there; in Actions, the job needs `contents: write`."),
)

Files = Iterable[tuple[str, bytes | None]]
"""Files to commit, by their paths in the repository. One whose content is None is removed."""


class Destination:
    """The branch of `origin` that results go to.

    A dedicated results branch is `packed`, and is changed through the mirror. Without one, results
    go to `source`, the branch of the evals.
    """

    def __init__(self, project: Project, source: str) -> None:
        assert project.repository
        self.project, self.name = project, project.settings.publish.branch or source
        self.source, self.packed = source, self.name != source
        self.origin = Remote(project.repository, project.environment)
        self.remote = self.mirror if self.packed else self.origin
        self._folder = project.tree.source(RESULTS_FOLDER)
        # Projects may share a branch, and a repository may have several results branches.
        self._refs = f"refs/ci-evals/{digest([self.name, self._folder])[:8]}/"

    @cached_property
    def mirror(self) -> Mirror:
        return mirror_of(self.project, "origin")

    def published(self, tip: str | None) -> Published | None:
        return published_at(self.project, self.remote, tip, self.name)

    def update(self, change: Callable[[str | None], str | None]) -> str | None:
        """Pushes the commit that `change` makes on the tip, retrying if another push wins.

        It returns that commit, or None if there was nothing to change.
        """
        ref, parent, problem = f"refs/heads/{self.name}", None, ""
        for tried in range(_TRIES):
            try:
                tip = self.remote.fetch_branch(self.name)
                # Only a lost race is worth more than one more try.
                if tried > 1 and tip == parent:
                    break
                parent = tip
                commit = change(tip)
                if commit:
                    has_parent = self.remote.repository.commit(f"{commit}^")
                    self.remote.push(commit, ref, replacing=None if has_parent else tip)
                return commit
            except CommandError as error:
                problem = str(error)
                time.sleep(random.uniform(0, tried / 2))
        fix = next(fix for sign, fix in _FIXES if re.search(sign, problem, re.IGNORECASE))
        if not self.packed:
            fix += ' If it is protected, set branch = "eval-results" under [publish].'
        raise PublishError(
            f"Could not push the results to `{self.name}`: {problem}\n{fix} No trial is lost: run "
            "the command again once that is mended."
        )

    def push_packs(self, change: Repacking) -> dict[str, bytes | None]:
        """Packs a change's trials, pushes their blobs, and returns the files for the branch.

        The blobs go first, so that the branch never names one that isn't there.
        """
        files = dict(change.files)
        for pack in make_packs(change.trials):
            files |= pack.files
            if pack.blobs:
                message = "Keep the files of eval trials"
                commit = self.mirror.write_commit(None, pack.blobs.items(), message, self.author())
                self.mirror.push(commit, self._refs + pack.name)
        return {f"{self._folder}/{path}": content for path, content in files.items()}

    def commit(
        self, parent: str | None, files: Files, subject: str, evaluated: str | None
    ) -> str | None:
        """A commit of `files` on top of `parent`, or None if it would change nothing."""
        message = f"{subject}\n\n{TRAILER}: {evaluated}\n" if evaluated else f"{subject}\n"
        commit = self.remote.write_commit(parent, files, message, self.author())
        old, new = (self.remote.repository.resolve(f"{e}^{{tree}}") for e in (parent, commit))
        return None if parent and old == new else commit

    def drop_unused_refs(self, before: Published | None) -> None:
        """Deletes the refs of the packs that `before` had and the branch no longer has.

        Refs that a killed job left are deleted too, once they are too old to be a running job's.
        """
        refs = {each.removeprefix(self._refs): each for each in self.mirror.refs(self._refs)}
        after = self.published(self.mirror.fetch_branch(self.name))
        old = f"{now() - timedelta(days=1):%Y%m%dT%H%M%S}"

        def has(published: Published | None, name: str) -> bool:
            return bool(published and f"{PACKS_FOLDER}/{name}{PACK_SUFFIX}" in published.files)

        unused = (name for name in refs if after and not has(after, name))
        self.mirror.delete([refs[name] for name in unused if has(before, name) or name < old])

    def author(self) -> dict[str, str]:
        """The variables that name the user as a commit's author, or else Actions' bot."""
        identity = _BOT
        with suppress(CommandError):
            if not current_event(self.project.environment):
                stated = self.origin.repository.text("var", "GIT_AUTHOR_IDENT")
                name, _, email = stated.rpartition(">")[0].partition(" <")
                identity = {"NAME": name, "EMAIL": email}
        roles = "AUTHOR", "COMMITTER"
        return {f"GIT_{role}_{key}": value for role in roles for key, value in identity.items()}


def source_branch(project: Project, command: str = "--publish") -> str:
    """The branch whose evals are being published."""
    event = current_event(project.environment)
    if event and event.is_for_a_change:
        raise UsageError(f"{command} is for after the merge. Drop it on pull requests.")
    if not project.repository or not Remote(project.repository, project.environment).exists:
        raise UsageError(f"{command} needs a git repository with a remote named `origin`. Add one.")
    if event and event.branch:
        return event.branch
    branch = project.repository.ask("symbolic-ref", "--short", "HEAD")
    if branch is None:
        raise UsageError(f"{command} needs a branch, but HEAD is detached. Check one out.")
    default = default_branch(project.repository)
    if project.settings.publish.branch and branch != default:
        raise UsageError(
            f"{command} would go by the evals of `{branch}`, which the board is not of. Check out "
            f"`{default}` first."
        )
    return branch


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
) -> Repacking:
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
    return change


def mend(project: Project, *, dry_run: bool) -> dict[str, str]:
    """Repairs the results branch, and returns what was done to each damaged file, by path."""
    to = results_destination(project, "`mend`")
    done: dict[str, str] = {}

    def change(published: Published) -> Repacking:
        def past_contents(path: str) -> Iterator[bytes]:
            tip = to.mirror.fetch_branch(to.name, WHOLE_HISTORY)
            flags = ("--format=", "--raw", "--no-abbrev", "--no-renames", "--diff-filter=AM")
            log = to.mirror.repository.text("log", *flags, f"{tip}", "--", f"{folder}/{path}")
            return filter(None, map(to.mirror.blob, re.findall(r"(?m) (\w+) [AM]\t", log)))

        folder = published.folder
        found, repairs = plan_repair(published, past_contents)
        done.clear()
        done.update({f"{folder}/{path}": what for path, what in repairs.items()})
        return found

    repack(to, change, "Mend damaged eval results", dry_run=dry_run)
    return done
