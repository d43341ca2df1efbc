"""Atomic writes, by rename."""

import os
import secrets
import shutil
from collections.abc import Mapping
from pathlib import Path

from ci_evals.errors import StoreError


def write_folder(folder: str, files: Mapping[str, bytes]) -> None:
    """Adds the `files` that `folder` lacks."""
    staging = f"{os.path.dirname(folder)}/{_partial_name()}"
    moved = False
    try:
        os.makedirs(staging)
        for name, content in files.items():
            with open(f"{staging}/{name}", "wb") as file:
                file.write(content)
        try:
            os.rename(staging, folder)
            moved = True
        except OSError:
            if not os.path.isdir(folder):
                raise
            for name in files:
                if not os.path.exists(f"{folder}/{name}"):
                    os.rename(f"{staging}/{name}", f"{folder}/{name}")
    except OSError as error:
        raise StoreError(
            f"Could not write {folder}: {error.strerror}. Trials saved earlier are intact; "
            "mend that and run the command again."
        ) from None
    finally:
        if not moved:
            shutil.rmtree(staging, ignore_errors=True)


def replace_file(path: Path, content: str | bytes) -> None:
    """Writes a file, leaving the old one in place if the new one can't be written in full."""
    staging = path.with_name(_partial_name())
    encoded = content.encode() if isinstance(content, str) else content
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        if path.is_symlink() or (path.exists() and not path.is_file()):
            # Such as /dev/stdout, which a rename would replace.
            path.write_bytes(encoded)
            return
        staging.write_bytes(encoded)
        staging.replace(path)
    except OSError as error:
        if staging.exists():
            staging.unlink()
        raise StoreError(f"Could not write {path}: {error.strerror}.") from None


def _partial_name() -> str:
    return f".partial-{secrets.token_hex(4)}"
