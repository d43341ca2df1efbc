"""Fetching from and pushing to `origin`."""

from base64 import b64encode
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from ci_evals.git.repository import CommandError, Repository


@dataclass(frozen=True)
class Remote:
    """The repository's `origin`. Its methods raise `CommandError`."""

    repository: Repository
    environment: Mapping[str, str]

    @property
    def exists(self) -> bool:
        return "origin" in self.repository.text("remote").split()

    @property
    def shallow(self) -> bool:
        return self.repository.text("rev-parse", "--is-shallow-repository") == "true"

    def fetch_branch(self, branch: str) -> str | None:
        """Fetches a branch, and returns its tip, or None if there is no such branch."""
        tracking = f"refs/remotes/origin/{branch}"
        # A depth would make a full clone shallow.
        depth = ["--depth=1"] if self.shallow else []
        try:
            self._fetch(*depth, "origin", f"+refs/heads/{branch}:{tracking}")
        except CommandError as error:
            if "couldn't find remote ref" in str(error):
                return None
            raise
        return self.repository.commit(tracking)

    def fetch_commit(self, sha: str, depth: int = 1) -> None:
        flags = [f"--depth={depth}"] if self.shallow else []
        self._fetch(*flags, "origin", sha)

    def push(self, commit: str, ref: str) -> None:
        self._run("push", "--no-verify", "origin", f"{commit}:{ref}")

    def _fetch(self, *arguments: str) -> None:
        self._run("fetch", "--quiet", "--no-tags", "--no-recurse-submodules", *arguments)

    def _run(self, *arguments: str) -> None:
        self.repository.run(*arguments, env=git_environment(self.environment))


def git_environment(
    environment: Mapping[str, str], config: Iterable[tuple[str, str]] = ()
) -> dict[str, str]:
    """Gives git some config, and the job's token, without putting either on disk or in argv."""
    env, config = {"GIT_TERMINAL_PROMPT": "0"}, list(config)
    token, server = environment.get("GITHUB_TOKEN"), environment.get("GITHUB_SERVER_URL")
    if token and server:
        login = b64encode(f"x-access-token:{token}".encode()).decode()
        # The empty value drops a header that the checkout left, since two would be refused.
        key = f"http.{server.rstrip('/')}/.extraheader"
        config += [(key, ""), (key, f"Authorization: Basic {login}")]
    first = int(environment.get("GIT_CONFIG_COUNT", 0))
    for number, (key, value) in enumerate(config, first):
        env |= {f"GIT_CONFIG_KEY_{number}": key, f"GIT_CONFIG_VALUE_{number}": value}
    return env | {"GIT_CONFIG_COUNT": str(first + len(config))}
