"""`mend`: restoring or dropping the damaged records of the results branch."""

import re
from collections.abc import Iterator

from ci_evals.git.clones import WHOLE_HISTORY
from ci_evals.results.pushing import repack, results_destination
from ci_evals.store.published import Published
from ci_evals.store.repacking import Repacking, plan_repair
from ci_evals.suite.project import Project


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
