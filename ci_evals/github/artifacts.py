"""Downloading a run's bundles. An artifact is untrusted, whatever run it came from."""

import hashlib
import shutil
import stat
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, Any

import requests

from ci_evals.errors import GitHubError, StoreError, UsageError
from ci_evals.github.client import Client
from ci_evals.sandbox.scan import inside

BUNDLE_PREFIX = "ci-evals-bundle-"
LARGEST_BUNDLE = 4 << 30
_MOST_FILES = 1_000_000


def bundles_of(client: Client, run: Mapping[str, Any]) -> list[Mapping[str, Any]]:
    return [
        each
        for each in client.pages(f"/actions/runs/{run['id']}/artifacts", "artifacts")
        if each["name"].startswith(BUNDLE_PREFIX) and not each["expired"]
    ]


def download(client: Client, artifact: Mapping[str, Any], folder: Path) -> None:
    """Downloads an artifact, and unpacks it into `folder`.

    Raises `UsageError` for an invalid one, and `GitHubError` if the download fails.
    """
    name = f"The artifact {artifact['name']}"
    try:
        with TemporaryFile(dir=folder.parent) as file:
            if _fetch(client, artifact, file):
                _unpack(file, folder, name)
    except requests.RequestException as error:
        raise GitHubError(
            f"{name} broke off ({type(error).__name__}). Run the job again."
        ) from None
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError) as error:
        raise UsageError(f"{name} is not a sound zip file: {error}") from None
    except (FileExistsError, NotADirectoryError, IsADirectoryError):
        raise UsageError(f"{name} has a file and a folder of one name.") from None
    except OSError as error:
        raise StoreError(f"{name} could not be unpacked: {error.strerror}.") from None


def _fetch(client: Client, artifact: Mapping[str, Any], file: IO[bytes]) -> bool:
    """Writes an artifact's archive to `file`. Returns False if it has expired."""
    try:
        response = client.send("GET", f"/actions/artifacts/{artifact['id']}/zip", stream=True)
    except GitHubError as error:
        if error.status == 410:
            return False
        raise
    hashed = hashlib.sha256()
    with response:
        for chunk in response.iter_content(1 << 20):
            hashed.update(chunk)
            file.write(chunk)
            if file.tell() > LARGEST_BUNDLE:
                raise UsageError(f"The artifact {artifact['name']} is too large.")
    if artifact.get("digest") not in (None, f"sha256:{hashed.hexdigest()}"):
        raise GitHubError(
            f"The artifact {artifact['name']} doesn't match its digest. Run the job again."
        )
    return True


def _unpack(file: IO[bytes], folder: Path, name: str) -> None:
    with zipfile.ZipFile(file) as archive:
        members = [each for each in archive.infolist() if not each.is_dir()]
        if len(members) > _MOST_FILES or sum(each.file_size for each in members) > LARGEST_BUNDLE:
            raise UsageError(f"{name} would unpack to over {LARGEST_BUNDLE >> 30} GB.")
        for member in members:
            path = inside(member.filename)
            if path is None or stat.S_ISLNK(member.external_attr >> 16):
                raise UsageError(f"{name} holds a link, or a path that leads out of it.")
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
            with archive.open(member) as source, (folder / path).open("wb") as target:
                shutil.copyfileobj(source, target)
