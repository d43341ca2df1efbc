"""The connection to the Docker engine."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import docker
import docker.errors
import urllib3.exceptions

from ci_evals.errors import SandboxError, root_cause

RUN_LABEL = "ci-evals.run"
# Later versions deprecate fields that are read here: a volume's size, and the error of a pull.
_NEWEST_API = "1.47"
_FAULTS = (docker.errors.DockerException, urllib3.exceptions.HTTPError, OSError)


def connect(environment: Mapping[str, str]) -> Any:
    """The SDK's low-level client, which makes one request for one call."""
    try:
        probe = docker.from_env(environment=dict(environment), version="auto", timeout=10)
        oldest = probe.api.version().get("MinAPIVersion", "1.0")
        version = max(min(probe.api.api_version, _NEWEST_API, key=_order), oldest, key=_order)
        probe.close()
        # Committing a large layer is one long request.
        api = docker.from_env(environment=dict(environment), version=version, timeout=900).api
        # No proxy applies to a socket, and looking for one is a good part of a request's time.
        api.trust_env = not api.base_url.startswith("http+docker:")
        return api
    except _FAULTS as error:
        where = environment.get("DOCKER_HOST", "the address of Docker's current context")
        raise SandboxError(
            f"No Docker engine answers at {where} ({root_cause(error)}). Start Docker, or set "
            "DOCKER_HOST."
        ) from None


def _order(version: str) -> list[int]:
    return [int(each) for each in version.split(".")]


@contextmanager
def docker_errors(action: str) -> Iterator[None]:
    """Turns the SDK's errors into a `SandboxError` that names the action."""
    try:
        yield
    except docker.errors.APIError as error:
        raise SandboxError(f"Docker could not {action}: {error.explanation}") from None
    except _FAULTS as error:
        raise SandboxError(
            f"The Docker engine stopped answering when asked to {action} ({root_cause(error)}). "
            "Start it, and run the command again."
        ) from None


def start_beside(api: Any, image: str, network: str, cleanup: ExitStack, **options: Any) -> str:
    """Starts the container of a service or a sidecar, which `cleanup` will remove."""
    host = api.create_host_config(network_mode=network, pids_limit=2048)
    created = api.create_container(image, use_config_proxy=False, host_config=host, **options)["Id"]
    cleanup.callback(remove_container, api, created)
    api.start(created)
    return str(created)


def remove_container(api: Any, container: str) -> None:
    """Removes a container, if the engine answers.

    One that can't be removed now has its run's label, by which it is removed later.
    """
    with suppress(*_FAULTS):
        api.remove_container(container, force=True, v=True)


def socket_of(stream: Any) -> Any:
    """The socket under what the SDK returns for an attached stream, which differs by transport."""
    return getattr(stream, "_sock", stream)


def send(stream: Any, data: bytes) -> None:
    socket_of(stream).sendall(data)


def hang_up(stream: Any) -> None:
    with suppress(*_FAULTS, AttributeError):
        socket_of(stream).shutdown(2)
    with suppress(*_FAULTS, AttributeError, ValueError):
        stream._response.close()
    with suppress(*_FAULTS):
        stream.close()
