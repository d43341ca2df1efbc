"""`file` checks: patterns over the files that the agent left."""

from pathspec import GitIgnoreSpec

from ci_evals.graders.protocol import GradingContext, Inconclusive, Searcher
from ci_evals.model.checks import FileCheck, as_list
from ci_evals.model.trial import CheckResult
from ci_evals.sandbox.scan import LEFT_OUT, Scan, TooLarge, scanned

_LARGEST_WORKSPACE = 8 << 30
_LARGEST_FILE = 64 << 20


def grade(context: GradingContext) -> list[CheckResult]:
    checks = [each for each in context.cell.eval.checks if isinstance(each, FileCheck)]
    named = {part for check in checks for part in check.file.split("/")} & set(LEFT_OUT)
    try:
        with scanned(context.sandbox, context.spool, _LARGEST_WORKSPACE, named) as workspace:
            searcher = Searcher(context.timeout)
            problems = [_problem(check, workspace, searcher) for check in checks]
    except TooLarge as size:
        raise Inconclusive(f"The `file` checks would have to read {size}.") from None
    return [
        check.result(f"file {check.file}", problem)
        for check, problem in zip(checks, problems, strict=True)
    ]


def _problem(check: FileCheck, workspace: Scan, searcher: Searcher) -> str | None:
    """Why the check fails, or None if it passes."""
    glob = GitIgnoreSpec.from_lines(["/" + check.file.removeprefix("./")])
    # A name such as app/[id]/page.tsx is also a glob that doesn't match itself.
    paths = [
        path
        for path, item in workspace.items.items()
        if item.kind == "file" and (path == check.file or glob.match_file(path))
    ]
    if not paths:
        return "There is no such file."
    unmet = as_list(check.matches)
    if not unmet and not check.not_matches:
        return None
    for path in paths:
        if workspace.items[path].size > _LARGEST_FILE:
            raise TooLarge(f"{path}, which is over {_LARGEST_FILE >> 20} MB")
        text = workspace.entry(path).content.decode(errors="replace")
        unmet = [pattern for pattern in unmet if searcher.find(pattern, text) is None]
        for pattern in as_list(check.not_matches):
            if (found := searcher.find(pattern, text)) is not None:
                line = text.count("\n", 0, found) + 1
                return f"{path}:{line} matches /{pattern}/, and must not."
    return f"Nothing matches /{unmet[0]}/." if unmet else None
