"""Pulling and building images."""

import io
import time
from typing import Any

import docker.errors

from ci_evals.errors import Interrupted, SetupError
from ci_evals.model.digest import digest
from ci_evals.model.machine import Image
from ci_evals.sandbox.cache import building, mark_used
from ci_evals.sandbox.docker.container import LAYER_REPOSITORY
from ci_evals.sandbox.docker.engine import speaking
from ci_evals.sandbox.protocol import Context
from ci_evals.sandbox.transfer import archive, entries


class Images:
    """The images that one run uses, each pulled or built at most once."""

    def __init__(self, api: Any, context: Context, network: str | None) -> None:
        self._api, self._context, self._network = api, context, network
        self._pulled: dict[str, dict[str, Any]] = {}

    def inspect(self, name: str) -> dict[str, Any] | None:
        with speaking(f"look for the image {name}"):
            try:
                return dict(self._api.inspect_image(name))
            except docker.errors.NotFound:
                return None

    def pulled(self, name: str) -> dict[str, Any]:
        if name not in self._pulled:
            with building(self._context, f"pull-{digest(name)}"):
                self._pulled[name] = self.inspect(name) or self._pull(name)
        return self._pulled[name]

    def provide(self, image: Image, timeout: float) -> dict[str, Any]:
        if image.name:
            return self.pulled(image.name)
        layer = digest([image.context, image.dockerfile, dict(image.build_args)])
        tag = f"{LAYER_REPOSITORY}:{layer}"
        with building(self._context, layer):
            found = self.inspect(tag) or self._build(image, tag, timeout)
            mark_used(self._context, "docker", layer)
            return found

    def _pull(self, name: str) -> dict[str, Any]:
        problem = "it is not there after the pull"
        try:
            for event in self._api.pull(name, stream=True, decode=True):
                problem = event.get("error", problem)
                self._check_stop()
        except (docker.errors.DockerException, OSError) as error:
            problem = getattr(error, "explanation", None) or str(error)
        if found := self.inspect(name):
            return found
        raise SetupError(
            f"Could not pull the image {name}: {problem}. Check its name, and `docker login` "
            "if it is private."
        )

    def _build(self, image: Image, tag: str, timeout: float) -> dict[str, Any]:
        deadline = time.monotonic() + timeout
        log = ""
        with speaking("build the eval's image"):
            for event in self._api.build(
                fileobj=io.BytesIO(archive(entries(image.context))),
                custom_context=True,
                dockerfile=image.dockerfile,
                buildargs=dict(image.build_args),
                tag=tag,
                network_mode=self._network,
                timeout=timeout,
                forcerm=True,
                rm=True,
                decode=True,
            ):
                log = (log + event.get("stream", "") + event.get("error", ""))[-3000:]
                self._check_stop()
                if time.monotonic() > deadline:
                    raise SetupError(f"Building {image.dockerfile} took over {timeout:g} s.\n{log}")
        if found := self.inspect(tag):
            return found
        raise SetupError(f"Building {image.dockerfile} failed.\n{log}")

    def _check_stop(self) -> None:
        if self._context.stop.is_set():
            raise Interrupted("Interrupted.")
