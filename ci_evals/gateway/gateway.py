"""What all of a run's trials share on the way to their providers."""

import threading
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from http.cookiejar import DefaultCookiePolicy

import requests
from requests.adapters import HTTPAdapter

from ci_evals.config.keys import Scrubber
from ci_evals.gateway.budget import Budget
from ci_evals.gateway.faults import Backoff


def _session() -> requests.Session:
    session = requests.Session()
    session.cookies.set_policy(DefaultCookiePolicy(allowed_domains=[]))
    # Any auth keeps requests from replacing the key with a password from ~/.netrc.
    session.auth = lambda request: request
    for scheme in ("http://", "https://"):
        session.mount(scheme, HTTPAdapter(pool_maxsize=256))
    return session


@dataclass(eq=False)
class Gateway:
    environment: Mapping[str, str]
    scrubber: Scrubber
    budget: Budget
    retries: int
    stopped: dict[str, str] = field(default_factory=dict)
    """The variants that a provider has refused, with the reason."""
    session: requests.Session = field(default_factory=_session)
    _backoffs: dict[tuple[str, str], Backoff] = field(default_factory=lambda: defaultdict(Backoff))
    _lock: threading.Lock = field(default_factory=threading.Lock)

    def backoff(self, provider: str, model: str) -> Backoff:
        with self._lock:
            return self._backoffs[provider, model]
