"""Making the same commands print the same on any machine and day, so that trials can replay.

`grep -r … | head` returns other lines if the disk lists files in another order, and no control
can excuse that.
"""

from shlex import quote

from ci_evals.sandbox import guest
from ci_evals.sandbox.commands import require
from ci_evals.sandbox.protocol import Sandbox
from ci_evals.sandbox.transfer import Entry, put

FIXED_TIME = 1_700_000_000
"""The time, in seconds, of a workspace's own files, its installed packages and its one commit."""
# A set's order, and the number of frames in a progress bar, would differ in every run.
_STEADY_OUTPUT = {"PYTHONHASHSEED": "0", "PIP_PROGRESS_BAR": "off"}


def fix_package_times(sandbox: Sandbox, newer_than: str) -> None:
    """Gives the packages that were just installed one time, since tools sort their files by it.

    Anything else that setup made keeps its own, as `make` needs it to be newer than its sources.
    """
    found = f"find . -path '*/node_modules/*' -newer {quote(newer_than)}"
    script = f"{found} -exec touch -hd @{FIXED_TIME} {{}} + 2>/dev/null; true"
    require(sandbox, script, "Fixing the packages' times")


def ordered_search(sandbox: Sandbox) -> dict[str, str]:
    """Adds a `grep` and a `find` that sort by name, and gives the variables for steady output."""
    folder = f"{sandbox.scratch}/ordered"
    files = {
        name: Entry(guest.source(f"ordered/{name}.sh").encode(), mode=0o755)
        for name in ("grep", "find")
    }
    put(sandbox, folder, files | {"ripgreprc": Entry(b"--sort=path\n")})
    return _STEADY_OUTPUT | {
        "CI_EVALS_ORDERED": folder,
        "RIPGREP_CONFIG_PATH": f"{folder}/ripgreprc",
    }
