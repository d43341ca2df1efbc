"""`mend`: restoring or dropping the damaged records of the results branch."""

import re
from collections.abc import Iterator

from ci_evals.git.mirror import WHOLE_HISTORY
from ci_evals.results.upkeep import repack, results_destination
from ci_evals.store.mending import mended
from ci_evals.store.published import Published
from ci_evals.store.repacking import Repacking
from ci_evals.suite.project import Project


def mend(project: Project, *, dry_run: bool) -> dict[str, str]:
    """Mends the branch, and returns what became of each damaged file, by its path there."""
    to = results_destination(project, "`mend`")
    done: dict[str, str] = {}

    def change(published: Published) -> Repacking:
        def earlier(path: str) -> Iterator[bytes]:
            tip = to.mirror.fetch_branch(to.name, WHOLE_HISTORY)
            flags = ("--format=", "--raw", "--no-abbrev", "--no-renames", "--diff-filter=AM")
            log = to.mirror.repository.text("log", *flags, f"{tip}", "--", f"{folder}/{path}")
            return filter(None, map(to.mirror.blob, re.findall(r"(?m) (\w+) [AM]\t", log)))

        folder = published.folder
        found, said = mended(published, earlier)
        done.clear()
        done.update({f"{folder}/{path}": what for path, what in said.items()})
        return found

    repack(to, change, "Mend damaged eval results", dry_run=dry_run)
    return done
