"""Where the workflow installs ci-evals from: never a bare name, which isn't ours on any index."""

import json
import re
from importlib.metadata import PackageNotFoundError, distribution
from pathlib import Path
from urllib.parse import unquote, urlsplit

from ci_evals.errors import UsageError

_EXAMPLE = "--install-from git+https://github.com/OWNER/ci-evals@COMMIT"
_ON_GITHUB = re.compile(
    r"git\+(?:https://|ssh://git@)github\.com/([\w.-]+/[\w.-]+?)(?:\.git)?/?@([\w./-]+)"
)


def install_source(stated: str | None, start: Path, repository: Path) -> str:
    """The requirement that the workflow gives pip: `stated`, or where this copy came from."""
    source = _installed_from() if stated is None else stated.strip()
    if "${{" in source:
        raise UsageError(f"--install-from can't hold an expression. Pass {_EXAMPLE}.")
    parts = urlsplit(source)
    if parts.scheme == "file":
        return _path(Path(unquote(parts.path)), repository)
    if "://" not in source:
        if not re.search(r"[/.]", source) or not (start / source).exists():
            raise UsageError(
                f"--install-from must be a git URL or a path that exists, but is `{source}`. A "
                f"package of that name on an index isn't this one. Pass {_EXAMPLE}."
            )
        return _path(start / source, repository)
    if parts.scheme.startswith("git+") and "@" not in parts.path:
        raise UsageError(f"`{source}` is not pinned. Add a commit or a tag, as in {_EXAMPLE}.")
    if parts.scheme.endswith(("http", "https")) and "@" in parts.netloc:
        raise UsageError("The install URL holds a login, which would be committed. Leave it out.")
    return source


def is_reachable(source: str) -> bool:
    """Whether one of GitHub's runners could install from `source`."""
    return bool(_ON_GITHUB.fullmatch(source)) or not source.startswith(
        ("/", "git+file:", "git+ssh:")
    )


def action_of(source: str, repository: Path) -> str | None:
    """The source as an action for `uses:`, or None if only pip can install it."""
    if found := _ON_GITHUB.fullmatch(source):
        return f"{found[1]}@{found[2]}"
    folder = repository / source
    is_copy = (folder / "action.yml").is_file() and (folder / "ci_evals").is_dir()
    return {".": "./"}.get(source, source) if source.startswith(".") and is_copy else None


def _path(path: Path, repository: Path) -> str:
    path = path.resolve()
    if not path.is_relative_to(repository):
        return str(path)
    return "." if path == repository else f"./{path.relative_to(repository).as_posix()}"


def _installed_from() -> str:
    try:
        origin = json.loads(distribution("ci-evals").read_text("direct_url.json") or "")
        if "vcs_info" in origin:
            return f"git+{origin['url']}@{origin['vcs_info']['commit_id']}"
        return str(origin["url"])
    except (PackageNotFoundError, ValueError, KeyError):
        raise UsageError(
            f"There is no record of where ci-evals came from. Pass {_EXAMPLE}."
        ) from None
