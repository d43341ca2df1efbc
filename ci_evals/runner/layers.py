"""Building a layer: files and commands on top of another, named by a digest of all three."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, nullcontext
from dataclasses import replace

from ci_evals.model.digest import digest
from ci_evals.runner.lab import Lab
from ci_evals.sandbox.commands import require
from ci_evals.sandbox.downloads import NPM_CACHE, kept_downloads
from ci_evals.sandbox.locks import building, mark_used, provide_tool
from ci_evals.sandbox.protocol import Sandbox, Spec, Tool

Fill = Callable[[Sandbox], None]


def provide_layer(lab: Lab, parent: Spec, inputs: object, fill: Fill) -> Spec:
    """`inputs` is all that `fill` depends on. A build that fails leaves nothing behind."""
    name = digest([parent.layer or lab.backend.identity(parent), parent.root, inputs])

    def build() -> Spec:
        with building(lab.context, name):
            if not lab.backend.has(name):
                build_layer(lab, parent, name, fill)
            mark_used(lab.context, lab.backend.kind, name)
        return replace(parent, layer=name)

    built: Spec = lab.once.get(("layer", name), build)
    return built


def build_layer(lab: Lab, parent: Spec, name: str, fill: Fill) -> None:
    with workshop(lab, parent) as sandbox:
        fill(sandbox)
        sandbox.snapshot(name)


@contextmanager
def workshop(lab: Lab, parent: Spec) -> Iterator[Sandbox]:
    """A sandbox with a network, and no keys."""
    with lab.cores, closing(lab.backend.start(replace(parent, building=True))) as sandbox:
        yield sandbox


def run_setup(
    lab: Lab, sandbox: Sandbox, commands: Sequence[str], shared_as: str | None = None
) -> None:
    """`shared_as` names an install whose downloads are worth keeping between machines."""
    timeout = lab.context.settings.timeouts.setup
    with kept_downloads(lab.context, sandbox, shared_as) if shared_as else nullcontext():
        for command in commands:
            script = f"export npm_config_cache={NPM_CACHE}\n{command}"
            require(sandbox, script, f"The setup command `{command}`", timeout=timeout)
    if commands:
        # It would double the layer's size.
        require(sandbox, f"rm -rf {NPM_CACHE}", "Clearing the download cache")


def provide_tools(lab: Lab, tools: Sequence[Tool]) -> None:
    for tool in tools:
        _provide(lab, tool)


def _provide(lab: Lab, tool: Tool) -> None:
    lab.once.get(("tool", tool.name), lambda: provide_tool(lab.context, lab.backend, tool))
