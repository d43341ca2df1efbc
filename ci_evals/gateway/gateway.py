"""What all of a run's trials share on the way to their providers."""

import threading
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from ci_evals.config.scrubbing import Scrubber
from ci_evals.gateway.budget import Budget
from ci_evals.gateway.faults import Backoff
from ci_evals.gateway.ticket import Verdict
from ci_evals.model.variant import Variant

if TYPE_CHECKING:
    import requests

_TIMEOUTS = (20, 900)


@dataclass(eq=False)
class Gateway:
    environment: Mapping[str, str]
    scrubber: Scrubber
    budget: Budget
    retries: int
    _stopped: dict[tuple[str, str | None], Verdict] = field(default_factory=dict)
    _backoffs: dict[tuple[str, str], Backoff] = field(default_factory=lambda: defaultdict(Backoff))
    _settings: dict[tuple[str, str], Mapping[str, Any]] = field(default_factory=dict)
    _lock: threading.Lock = field(default_factory=threading.Lock)

    def post(self, url: str, body: bytes, headers: Mapping[str, str]) -> "requests.Response":
        """Returns as soon as the response's head has come."""
        import requests

        session, origin = self._session, urlsplit(url)[:2]
        # `session.post` would search the environment for proxies and certificates every time.
        if origin not in self._settings:
            self._settings[origin] = session.merge_environment_settings(url, {}, True, None, None)
        request = session.prepare_request(requests.Request("POST", url, dict(headers), data=body))
        return session.send(
            request, timeout=_TIMEOUTS, allow_redirects=False, **self._settings[origin]
        )

    @cached_property
    def _session(self) -> "requests.Session":
        from http.cookiejar import DefaultCookiePolicy

        import requests  # Slow to load, and a run with no model never needs it.

        session = requests.Session()
        session.cookies.set_policy(DefaultCookiePolicy(allowed_domains=[]))
        # Any auth keeps requests from replacing the key with a password from ~/.netrc.
        session.auth = lambda request: request
        for scheme in ("http://", "https://"):
            session.mount(scheme, requests.adapters.HTTPAdapter(pool_maxsize=256))
        return session

    def stop(self, variant: Variant, verdict: Verdict) -> None:
        # With the model, since a variant and its base share their name.
        self._stopped.setdefault((variant.name, variant.listed_model), verdict)

    def stopped(self, variant: Variant) -> Verdict | None:
        """Why, if its provider has refused it."""
        return self._stopped.get((variant.name, variant.listed_model))

    def backoff(self, provider: str, model: str) -> Backoff:
        with self._lock:
            return self._backoffs[provider, model]
