"""Files that graders copy into a sandbox."""

from importlib.resources import files


def source(name: str) -> str:
    return files(__name__).joinpath(name).read_text(encoding="utf-8")
