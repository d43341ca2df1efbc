"""Tools as volumes, on an engine that runs with other caches, and so other locks, may share.

Each install fills a volume of its own. A second, empty volume with the tool's fixed name then
points to it by a label. The engine creates that marker only once, so the first install to finish
wins, and nobody ever touches a volume that another run is filling.
"""

import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import docker.errors

from ci_evals.sandbox.docker.engine import RUN_LABEL, docker_errors

_TOOL_LABEL, _VOLUME_LABEL = "ci-evals.tool", "ci-evals.volume"


class ToolVolumes:
    def __init__(self, api: Any, labels: dict[str, str]) -> None:
        self._api, self._labels = api, labels

    def find(self, tool: str) -> str | None:
        """The volume that holds the whole tool, if there is one."""
        with docker_errors("look for a volume"), suppress(docker.errors.NotFound):
            return str(self._api.inspect_volume(self._marked(tool))["Name"])
        return None

    @contextmanager
    def filling(self, tool: str) -> Iterator[str]:
        """A new volume, which becomes the tool's if the block ends well and no other has."""
        volume = f"ci-evals-{tool}-{secrets.token_hex(4)}"
        with docker_errors("create a volume"):
            self._api.create_volume(volume, labels=self._labels | {_TOOL_LABEL: tool})
        yield volume
        with docker_errors("create a volume"):
            if not self.find(tool):
                self._remove_dangling_marker(tool)
            self._api.create_volume(_marker(tool), labels={_VOLUME_LABEL: volume})

    def discard(self, tool: str) -> None:
        with suppress(docker.errors.NotFound):
            self._api.remove_volume(self._marked(tool))
        with suppress(docker.errors.NotFound):
            self._api.remove_volume(_marker(tool))

    def remove_unused(self, run: str) -> None:
        """Removes the volumes of a run's installs that failed, or that another run's overtook."""
        for volume in self._api.volumes(filters={"label": f"{RUN_LABEL}={run}"})["Volumes"] or ():
            if self.find(volume["Labels"][_TOOL_LABEL]) != volume["Name"]:
                with suppress(docker.errors.APIError):
                    self._api.remove_volume(volume["Name"])

    def _marked(self, tool: str) -> str:
        labels = self._api.inspect_volume(_marker(tool))["Labels"] or {}
        # A marker of an earlier version has no label, and stands for the volume of this name.
        return str(labels.get(_VOLUME_LABEL, f"ci-evals-{tool}"))

    def _remove_dangling_marker(self, tool: str) -> None:
        with suppress(docker.errors.NotFound):
            marked = self._marked(tool)
            if not self._api.volumes(filters={"name": f"^{marked}$"})["Volumes"]:
                self._api.remove_volume(_marker(tool))


def _marker(tool: str) -> str:
    return f"ci-evals-{tool}-whole"
