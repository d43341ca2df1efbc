"""Fetching from and pushing to a remote."""

from base64 import b64encode
from collections.abc import Iterable, Mapping

from ci_evals.git.objects import Objects
from ci_evals.git.repository import CommandError, Repository

Config = list[tuple[str, str]]
"""Git settings, as keys and values. A key may repeat."""


class Remote(Objects):
    """A repository, connected to its remote `name`. Its methods raise `CommandError`."""

    def __init__(
        self, repository: Repository, environment: Mapping[str, str], name: str = "origin"
    ) -> None:
        super().__init__(repository)
        self._name, self._environment = name, environment
        self._tracking_refs = f"refs/remotes/{name}"
        self._config: Config = []

    @property
    def exists(self) -> bool:
        return self._name in self.repository.text("remote").split()

    @property
    def shallow(self) -> bool:
        return self.repository.text("rev-parse", "--is-shallow-repository") == "true"

    def fetch_branch(self, branch: str, depth: int = 1) -> str | None:
        """Fetches a branch, and returns its tip, or None if there is no such branch."""
        tracking = f"{self._tracking_refs}/{branch}"
        try:
            self.fetch_commit(f"+refs/heads/{branch}:{tracking}", depth)
        except CommandError as error:
            if "couldn't find remote ref" in str(error):
                return None
            raise
        return self.repository.commit(tracking)

    def fetch_commit(self, refspec: str, depth: int = 1) -> None:
        # A depth would make a full clone shallow.
        self._fetch(*([f"--depth={depth}"] if self.shallow else []), refspec)

    def push(self, commit: str, ref: str, replacing: str | None = None) -> None:
        """Pushes a commit. It forces the push only if the ref is still at `replacing`."""
        lease = [f"--force-with-lease={ref}:{replacing}"] if replacing else []
        self._connect("push", "--no-verify", "--no-thin", *lease, self._name, f"{commit}:{ref}")

    def _fetch(
        self, *arguments: str, config: Iterable[tuple[str, str]] = (), stdin: bytes = b""
    ) -> None:
        command = ("fetch", "--quiet", "--no-tags", "--no-recurse-submodules", self._name)
        env = git_environment(self._environment, [*self._config, *config])
        # Blobs, which are named on stdin, change no ref, so several such fetches can run at once.
        with self._writing(exclusive=not stdin) as repository:
            repository.run(*command, *arguments, env=env, stdin=stdin)

    def _connect(self, *arguments: str) -> bytes:
        return self.repository.run(*arguments, env=git_environment(self._environment, self._config))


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
    first = int(environment.get("GIT_CONFIG_COUNT") or 0)
    for number, (key, value) in enumerate(config, first):
        env |= {f"GIT_CONFIG_KEY_{number}": key, f"GIT_CONFIG_VALUE_{number}": value}
    return env | {"GIT_CONFIG_COUNT": str(first + len(config))}
