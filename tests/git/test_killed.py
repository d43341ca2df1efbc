"""The cache's repositories recover from a killed git process, and leave a live one alone."""

import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress

import pytest

from ci_evals.git.clones import Mirror, clone
from ci_evals.git.repository import Repository

OPEN_MIRROR = """
import os, signal, sys
from pathlib import Path
from ci_evals.git.clones import Mirror
from ci_evals.git.repository import Repository
# A shell has its background jobs ignore this signal, and their children inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)
mirror = Mirror(Repository(Path.cwd()), "origin", os.environ, Path(sys.argv[1]))
"""
LEFTOVERS = [
    *("shallow.lock", "config.lock", "HEAD.lock", "index.lock", "packed-refs.lock"),
    *("packed-refs.new", "refs/heads/main.lock", "shallow_a1B2c3", "fast_import_crash_7"),
    *("objects/pack/tmp_pack_a1B2c3", "objects/pack/tmp_idx_a1B2c3", "objects/ab/tmp_obj_a1B2c3"),
    "objects/pack/pack-1.keep",
]


@pytest.fixture
def origin(repo):
    repo.write({"docs/yarn.lock": "one"}).commit()
    repo.git("remote", "add", "origin", f"file://{repo.root}")
    return repo


def mirror_of(origin, cache):
    return Mirror(Repository(origin.root), "origin", {}, cache)


def plant(git_dir, names):
    for name in names:
        (git_dir / name).parent.mkdir(parents=True, exist_ok=True)
        (git_dir / name).touch()


@contextmanager
def stalled(origin, folder, call):
    """Yields a process whose fetch the server holds up until the file `go` exists."""
    hook = folder / "hook"
    hook.write_text(
        f"#!/bin/sh\ntouch {folder}/began\n"
        f'until [ -e {folder}/go ]; do sleep 0.05; done\nexec "$@"\n'
    )
    hook.chmod(0o755)
    (folder / "config").write_text(f"[uploadpack]\npackObjectsHook = {hook}\n")
    with subprocess.Popen(
        [sys.executable, "-c", OPEN_MIRROR + call, folder],
        cwd=origin.root,
        env=origin.env | {"GIT_CONFIG_GLOBAL": str(folder / "config")},
        process_group=0,
    ) as process:
        try:
            while not (folder / "began").exists():
                assert process.poll() is None
                time.sleep(0.02)
            yield process
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def shallow_lock(folder):
    while not (found := list(folder.glob("mirrors/*/shallow.lock"))):
        time.sleep(0.02)
    return found[0]


def test_a_mirror_recovers_from_a_fetch_that_was_killed(origin, tmp_path):
    with stalled(origin, tmp_path, "mirror.fetch_branch('main')"):
        lock = shallow_lock(tmp_path)
    assert lock.exists()
    assert mirror_of(origin, tmp_path).fetch_branch("main") == origin.git("rev-parse", "HEAD")


@pytest.mark.parametrize("stop", [None, signal.SIGKILL, signal.SIGINT])
def test_a_live_fetch_keeps_its_files_even_if_its_parent_is_gone(origin, tmp_path, stop):
    with (
        ThreadPoolExecutor() as pool,
        stalled(origin, tmp_path, "mirror.fetch_branch('main')") as first,
    ):
        lock = shallow_lock(tmp_path)
        if stop:
            first.send_signal(stop)
            first.wait()
        second = pool.submit(lambda: mirror_of(origin, tmp_path).fetch_branch("main"))
        assert not wait([second], timeout=0.5).done
        assert lock.exists()
        (tmp_path / "go").touch()
        assert second.result() == origin.git("rev-parse", "HEAD")
        assert stop or first.wait() == 0


def test_blobs_are_fetched_side_by_side_and_hold_off_the_cleanup(origin, tmp_path):
    mirror, blob = mirror_of(origin, tmp_path), origin.git("rev-parse", "HEAD:docs/yarn.lock")
    mirror.fetch_branch("main")
    with (
        ThreadPoolExecutor() as pool,
        stalled(origin, tmp_path, f"mirror.fetch([{blob!r}])") as first,
    ):
        assert mirror.blob(blob) == b"one"
        cleanup = pool.submit(mirror.fetch_branch, "main")
        assert not wait([cleanup], timeout=0.5).done
        (tmp_path / "go").touch()
        assert first.wait() == 0


def test_every_leftover_in_a_mirror_is_removed(origin, tmp_path):
    mirror = mirror_of(origin, tmp_path)
    mirror.fetch_branch("main")
    [git_dir] = tmp_path.glob("mirrors/*/")
    plant(git_dir, LEFTOVERS)
    tip = origin.write({"new": ""}).commit()
    assert mirror.fetch_branch("main") == tip
    assert [name for name in LEFTOVERS if (git_dir / name).exists()] == []


@pytest.mark.parametrize("missing", ["HEAD", "objects"])
def test_a_mirror_that_was_half_created_is_completed(origin, tmp_path, missing):
    mirror_of(origin, tmp_path)
    [git_dir] = tmp_path.glob("mirrors/*/")
    (git_dir / missing).rename(tmp_path / "moved")
    plant(git_dir, ["config.lock", "HEAD.lock"])
    assert mirror_of(origin, tmp_path).fetch_branch("main") == origin.git("rev-parse", "HEAD")


@pytest.mark.parametrize("path", [".", "docs"])
def test_a_clone_of_another_repository_recovers_too(origin, tmp_path, path):
    url = f"file://{origin.root}"
    first = clone(url, "main", path, tmp_path, {})
    plant(first.repository.root / ".git", LEFTOVERS)
    tip = origin.write({"docs/new": ""}).commit()
    second = clone(url, "main", path, tmp_path, {}, refresh=True)
    assert second.commit == tip
    assert second.files("docs")["yarn.lock"].read() == b"one"
