"""What all of a run's trials share on the way to their providers."""

import threading
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING

from ci_evals.config.keys import Scrubber
from ci_evals.gateway.budget import Budget
from ci_evals.gateway.faults import Backoff

if TYPE_CHECKING:
    import requests


@dataclass(eq=False)
class Gateway:
    environment: Mapping[str, str]
    scrubber: Scrubber
    budget: Budget
    retries: int
    stopped: dict[str, str] = field(default_factory=dict)
    """The variants that a provider has refused, with the reason."""
    _backoffs: dict[tuple[str, str], Backoff] = field(default_factory=lambda: defaultdict(Backoff))
    _lock: threading.Lock = field(default_factory=threading.Lock)

    @cached_property
    def session(self) -> "requests.Session":
        from http.cookiejar import DefaultCookiePolicy

        import requests  # Slow to load, and a run with no model never needs it.

        session = requests.Session()
        session.cookies.set_policy(DefaultCookiePolicy(allowed_domains=[]))
        # Any auth keeps requests from replacing the key with a password from ~/.netrc.
        session.auth = lambda request: request
        for scheme in ("http://", "https://"):
            session.mount(scheme, requests.adapters.HTTPAdapter(pool_maxsize=256))
        return session

    def backoff(self, provider: str, model: str) -> Backoff:
        with self._lock:
            return self._backoffs[provider, model]
