"""Pulling and building images."""

import io
import subprocess
import time
from collections.abc import Generator
from contextlib import closing
from tempfile import NamedTemporaryFile, TemporaryFile
from typing import Any

import docker.errors

from ci_evals.errors import SetupError
from ci_evals.model.digest import digest
from ci_evals.model.machine import Image
from ci_evals.sandbox.buildkit import buildkit_features, missing_buildkit
from ci_evals.sandbox.cache import building, mark_used
from ci_evals.sandbox.commands import failure_summary
from ci_evals.sandbox.docker.container import LAYER_REPOSITORY
from ci_evals.sandbox.docker.engine import docker_errors
from ci_evals.sandbox.protocol import Context
from ci_evals.sandbox.transfer import archive, entries


class Images:
    """The images that one run uses, each pulled or built at most once."""

    def __init__(self, api: Any, context: Context, network: str | None) -> None:
        self._api, self._context, self._network = api, context, network
        self._pulled: dict[str, dict[str, Any]] = {}

    def inspect(self, name: str) -> dict[str, Any] | None:
        with docker_errors(f"look for the image {name}"):
            try:
                return dict(self._api.inspect_image(name))
            except docker.errors.NotFound:
                return None

    def pulled(self, name: str) -> dict[str, Any]:
        if name not in self._pulled:
            with building(self._context, f"pull-{digest(name)}"):
                found = self.inspect(name)
                # An image that was built here has no registry to ask.
                stale = self._context.refresh and found and found.get("RepoDigests")
                self._pulled[name] = found if found and not stale else self._pull(name)
        return self._pulled[name]

    def provide(self, image: Image, timeout: float) -> dict[str, Any]:
        """An eval's own image, which is pulled or built unless the engine has it."""
        if image.name:
            return self.pulled(image.name)
        inputs = [image.context, image.dockerfile, dict(image.build_args)]
        inputs += filter(None, [self._context.refresh])
        features = buildkit_features(image)
        # The name differs from that of an image which the classic builder made of the same files.
        layer = digest([*inputs, "buildkit"] if features else inputs)
        tag = f"{LAYER_REPOSITORY}:{layer}"
        with building(self._context, layer):
            if not self.inspect(tag):
                self._build(image, tag, timeout, features)
            mark_used(self._context, "docker", layer)
        return self.inspect(tag) or {}

    def _pull(self, name: str) -> dict[str, Any]:
        problem = "it is not there after the pull"
        try:
            for event in self._api.pull(name, stream=True, decode=True):
                problem = event.get("error", problem)
                self._context.check_stop()
        except (docker.errors.DockerException, OSError) as error:
            problem = getattr(error, "explanation", None) or str(error)
        if found := self.inspect(name):
            return found
        raise SetupError(
            f"Could not pull the image {name}: {problem}. Check its name, and `docker login` "
            "if it is private."
        )

    def _build(self, image: Image, tag: str, timeout: float, features: list[str]) -> None:
        """Builds with BuildKit, as Harbor does, or else with the classic builder."""
        missing = missing_buildkit(self._context.environment)
        if missing and features:
            raise SetupError(
                f"{image.dockerfile} uses {features[0]}, which needs BuildKit. {missing}."
            )
        context, deadline, log = archive(entries(image.context)), time.monotonic() + timeout, ""
        builder = self._classic_build if missing else self._buildkit_build
        with closing(builder(image, tag, context, timeout)) as output:
            for text in output:
                log = (log + text)[-3000:]
                self._context.check_stop()
                if time.monotonic() > deadline:
                    raise SetupError(f"Building {image.dockerfile} took over {timeout:g} s.\n{log}")
        if not self.inspect(tag):
            raise SetupError(f"Building {image.dockerfile} failed.\n{failure_summary(log)}")

    def _classic_build(
        self, image: Image, tag: str, context: bytes, timeout: float
    ) -> Generator[str, None, None]:
        with docker_errors("build the eval's image"):
            for event in self._api.build(
                fileobj=io.BytesIO(context),
                custom_context=True,
                dockerfile=image.dockerfile,
                buildargs=dict(image.build_args),
                tag=tag,
                network_mode=self._network,
                timeout=timeout,
                nocache=bool(self._context.refresh),
                forcerm=True,
                rm=True,
                decode=True,
            ):
                yield event.get("stream", "") + event.get("error", "")

    def _buildkit_build(
        self, image: Image, tag: str, context: bytes, timeout: float
    ) -> Generator[str, None, None]:
        """The SDK can't drive BuildKit, so this runs the command line. It yields as it waits."""
        command = ["docker", "buildx", "build", "--load", "--progress=plain", f"--tag={tag}"]
        command += [f"--file={image.dockerfile}"]
        command += [f"--build-arg={name}={value}" for name, value in image.build_args.items()]
        command += ["--no-cache"] if self._context.refresh else []
        # BuildKit knows no named network.
        if self._network in ("host", "none"):
            command.append(f"--network={self._network}")
        with TemporaryFile() as feed, NamedTemporaryFile() as log, open(log.name, "rb") as reader:
            feed.write(context)
            feed.seek(0)
            env = self._context.environment
            process = subprocess.Popen([*command, "-"], env=env, stdin=feed, stdout=log, stderr=log)
            try:
                while process.poll() is None:
                    time.sleep(0.1)
                    yield reader.read().decode(errors="replace")
                yield reader.read().decode(errors="replace")
            finally:
                process.kill()
                process.wait()
