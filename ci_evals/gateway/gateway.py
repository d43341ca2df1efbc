"""The gateway's client side, which all of a run's trials share: sending, and reading responses."""

import threading
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from http.cookiejar import DefaultCookiePolicy
from typing import Any
from urllib.parse import urlsplit

import requests
from urllib3.exceptions import HTTPError

from ci_evals.config.secrets import Scrubber
from ci_evals.gateway.budget import RunBudget
from ci_evals.gateway.faults import Backoff
from ci_evals.gateway.ticket import Stop
from ci_evals.model.variant import Caller

_TIMEOUTS = (20, 900)
_LARGEST_RESPONSE = 64 << 20


@dataclass(eq=False)
class Gateway:
    """What all of a run's requests share: the real keys, the budget, connections and back-off."""

    environment: Mapping[str, str]
    scrubber: Scrubber
    budget: RunBudget
    retries: int
    _refusals: dict[Hashable, Stop] = field(default_factory=dict)
    _backoffs: dict[tuple[str, str], Backoff] = field(default_factory=lambda: defaultdict(Backoff))
    _settings: dict[tuple[str, str], Mapping[str, Any]] = field(default_factory=dict)
    _lock: threading.Lock = field(default_factory=threading.Lock)

    def send(
        self, method: str, url: str, body: bytes, headers: Mapping[str, str]
    ) -> requests.Response:
        """Sends a request, and returns as soon as the response's head has come."""
        session, origin = self._session, urlsplit(url)[:2]
        # `session.post` would search the environment for proxies and certificates every time.
        if origin not in self._settings:
            self._settings[origin] = session.merge_environment_settings(url, {}, True, None, None)
        request = session.prepare_request(requests.Request(method, url, dict(headers), data=body))
        return session.send(
            request, timeout=_TIMEOUTS, allow_redirects=False, **self._settings[origin]
        )

    @cached_property
    def _session(self) -> requests.Session:
        session = requests.Session()
        session.cookies.set_policy(DefaultCookiePolicy(allowed_domains=[]))
        # Any auth keeps requests from replacing the key with a password from ~/.netrc.
        session.auth = lambda request: request
        for scheme in ("http://", "https://"):
            session.mount(scheme, requests.adapters.HTTPAdapter(pool_maxsize=256))
        return session

    def note_refusal(self, caller: Caller, stop: Stop) -> None:
        """Keeps a caller whose key or model was refused from asking again in this run."""
        self._refusals.setdefault(_refusal_key(caller), stop)

    def refusal_of(self, caller: Caller) -> Stop | None:
        """Why the provider has refused this caller, if it has."""
        return self._refusals.get(_refusal_key(caller))

    def backoff(self, provider: str, model: str) -> Backoff:
        with self._lock:
            return self._backoffs[provider, model]


def _refusal_key(caller: Caller) -> Hashable:
    """What a refusal applies to. A name won't do: a variant and its base may differ in the rest."""
    provider = caller.provider
    where = provider.name, tuple(provider.base_urls.values()), provider.key_variables
    return caller.name, caller.model, where


def chunks_of(response: requests.Response) -> Iterator[bytes]:
    """Each chunk of a response's body as soon as it arrives. A broken one raises `OSError`."""
    received = 0
    try:
        # Unlike `iter_content`, this doesn't wait for a buffer to fill.
        while chunk := response.raw.read1(1 << 16, decode_content=True):
            received += len(chunk)
            if received > _LARGEST_RESPONSE:
                raise OSError(f"the response is over {_LARGEST_RESPONSE >> 20} MB")
            yield chunk
    except HTTPError as error:
        raise ConnectionError from error


def lines_of(chunks: Iterable[bytes]) -> Iterator[list[bytes]]:
    """The whole lines of each chunk, so that no secret or event is seen in halves."""
    rest = b""
    for chunk in chunks:
        *lines, rest = (rest + chunk).split(b"\n")
        yield [line + b"\n" for line in lines]
    yield [rest]
