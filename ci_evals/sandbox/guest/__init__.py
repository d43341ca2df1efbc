"""Programs that run inside sandboxes. They are sent as text, and use the standard library alone."""

from importlib.resources import files


def source(name: str) -> str:
    return files(__name__).joinpath(name).read_text(encoding="utf-8")
