"""The command line in a process of its own, forked from one that has already imported it all.

Importing takes most of a short command's time, and the tests run a thousand of them.
"""

import multiprocessing
import multiprocessing.forkserver
import os
import sys
from importlib import import_module
from tempfile import NamedTemporaryFile

_CONTEXT = multiprocessing.get_context("forkserver")


def start_server():
    _CONTEXT.set_forkserver_preload(["tests.support.preload", __name__])
    multiprocessing.forkserver.ensure_running()


def call(arguments, folder, env):
    """Returns the exit code, stdout and stderr."""
    with NamedTemporaryFile("r") as stdout, NamedTemporaryFile("r") as stderr:
        streams = stdout.name, stderr.name
        process = _CONTEXT.Process(target=_main, args=(arguments, folder, env, streams))
        process.start()
        try:
            process.join(900)
        finally:
            process.kill()
        return process.exitcode, stdout.read(), stderr.read()


def _main(arguments, folder, env, streams):
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(env)
    for number, path in enumerate(streams, 1):
        os.dup2(os.open(path, os.O_WRONLY), number)
    sys.argv = ["ci-evals", *arguments]
    import_module("ci_evals.cli.main").main()
