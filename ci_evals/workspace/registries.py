"""`registries = true`: the hosts of the package registries that setup uses.

The package managers are asked, so the answer follows their defaults, the host's mirrors and the
workspace's own settings alike.
"""

import re
from collections.abc import Mapping
from urllib.parse import urlsplit

from ci_evals.sandbox.commands import run
from ci_evals.sandbox.protocol import Sandbox

_ASK = """npm config list --long | grep -E '^(@[^ ]+:)?registry = '
[ ! -f yarn.lock ] || yarn config get registry
python3 -m pip config list | grep -E 'index-url|find-links'
python3 -m pip config list | grep -q '[.]index-url' || python3 -c '
from pip._internal.models.index import PyPI
print(PyPI.simple_url, "https://" + PyPI.file_storage_domain)'
grep -hE '^ *(-i|--(extra-)?index-url)' requirements*.txt
go env GOPROXY; go env GOSUMDB | sed -n 's|^[^ +]*[.][^ +]*$|https://&|p'"""
_URL = re.compile(r"https?://[^\s\"',|]+")


def registry_hosts(sandbox: Sandbox, mirrors: Mapping[str, str]) -> tuple[str, ...]:
    """Rules as for `allow_hosts`. `mirrors` are the variables that name other registries."""
    said = run(sandbox, _ASK, timeout=120, env=mirrors).stdout.decode(errors="replace")
    urls = map(urlsplit, _URL.findall(" ".join([said, *mirrors.values()])))
    return tuple(sorted({url.netloc.rpartition("@")[2].lower() for url in urls}))
