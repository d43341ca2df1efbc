"""The services that run beside an eval's own container, on a network of their own."""

import secrets
import threading
import time
from contextlib import ExitStack, suppress
from typing import Any

import docker.errors

from ci_evals.errors import Interrupted, SandboxError
from ci_evals.model.machine import Healthcheck, Machine
from ci_evals.sandbox.commands import run
from ci_evals.sandbox.docker.container import Container, DockerSandbox
from ci_evals.sandbox.docker.engine import docker_errors, start_beside
from ci_evals.sandbox.docker.images import Images
from ci_evals.sandbox.protocol import IMAGE_USER, Sandbox
from ci_evals.sandbox.supervised import Paths

# A service is usually up long before its healthcheck's interval has passed.
_POLL_SECONDS = 0.25


def start_sidecars(
    api: Any,
    images: Images,
    machine: Machine,
    labels: dict[str, str],
    cleanup: ExitStack,
    stop: threading.Event,
) -> str:
    """Starts a task's sidecars, and returns the network on which each answers to its name."""
    network = f"ci-evals-{secrets.token_hex(6)}"
    with docker_errors("create a network"):
        api.create_network(network, internal=not machine.network, labels=labels)
    cleanup.callback(_remove_network, api, network)
    for sidecar in machine.sidecars:
        image = images.provide(sidecar.image, machine.build_timeout)
        with docker_errors(f"start the service `{sidecar.name}`"):
            endpoint = api.create_endpoint_config(aliases=[sidecar.name])
            created = start_beside(
                api,
                image["Id"],
                network,
                cleanup,
                command=sidecar.command and list(sidecar.command),
                entrypoint=sidecar.entrypoint and list(sidecar.entrypoint),
                environment=dict(sidecar.env),
                user=sidecar.user,
                working_dir=sidecar.workdir,
                labels=labels,
                networking_config=api.create_networking_config({network: endpoint}),
            )
        if sidecar.healthcheck:
            container = Container(api, created, labels, "", stop, images.pulled, ExitStack())
            workdir = sidecar.workdir or image["Config"].get("WorkingDir") or "/"
            inside = DockerSandbox(container, Paths(workdir, "", "", "", ""), {})
            wait_until_healthy(inside, sidecar.healthcheck, sidecar.name, stop)
    return network


def wait_until_healthy(
    sandbox: Sandbox, check: Healthcheck, name: str, stop: threading.Event
) -> None:
    deadline = time.monotonic() + check.start_period + check.retries * check.interval
    # `timeout` ends the check alone, where the sandbox's own limit would end the service too.
    script = f'timeout {check.timeout:g} sh -c "$CHECK"'
    env = {"CHECK": check.command}
    while (
        output := run(sandbox, script, timeout=check.timeout + 30, env=env, user=IMAGE_USER)
    ).code != 0:
        if time.monotonic() > deadline:
            raise SandboxError(
                f"The healthcheck of `{name}` kept failing: {check.command}\n{output.explanation()}"
            )
        if stop.wait(min(check.interval, _POLL_SECONDS)):
            raise Interrupted("Interrupted.")


def _remove_network(api: Any, network: str) -> None:
    with suppress(docker.errors.DockerException, OSError):
        api.remove_network(network)
