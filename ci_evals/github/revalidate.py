"""Telling the site that agent-results.json has changed."""

import time
from collections.abc import Mapping
from contextlib import suppress

import requests

from ci_evals.errors import PublishError, UsageError

_TRIES = 3
_PAUSE = 2
_TIMEOUT = 15
_OIDC_URL, _OIDC_TOKEN = "ACTIONS_ID_TOKEN_REQUEST_URL", "ACTIONS_ID_TOKEN_REQUEST_TOKEN"


def revalidate(url: str, environment: Mapping[str, str]) -> None:
    """Calls the site's endpoint, with retries. Raises `UsageError` if there is no token."""
    if not environment.get("REVALIDATE_TOKEN") and not {_OIDC_URL, _OIDC_TOKEN} <= set(environment):
        raise UsageError(
            "Revalidating needs a token. Set REVALIDATE_TOKEN, or give the job `id-token: write`."
        )
    for tried in range(_TRIES):
        time.sleep(_PAUSE * tried)
        try:
            # A redirect would carry the token somewhere that nobody named.
            problem = _response_problem(_request("POST", url, _token(url, environment)))
        except requests.RequestException as error:
            problem = f"the connection failed ({type(error).__name__})"
        except PublishError as error:
            problem = str(error)
        if problem is None:
            return
    raise PublishError(
        f"Revalidating {url} failed {_TRIES} times: {problem}. Once that is mended, run "
        "`ci-evals revalidate`."
    )


def _request(method: str, url: str, token: str, **query: str) -> requests.Response:
    return requests.request(
        method,
        url,
        params=query,
        headers={"authorization": f"Bearer {token}"},
        auth=lambda request: request,
        timeout=_TIMEOUT,
        allow_redirects=False,
    )


def _token(url: str, environment: Mapping[str, str]) -> str:
    if stated := environment.get("REVALIDATE_TOKEN"):
        return stated.strip()
    response = _request("GET", environment[_OIDC_URL], environment[_OIDC_TOKEN], audience=url)
    with suppress(ValueError, KeyError, TypeError):
        return str(response.json()["value"])
    raise PublishError(f"Actions answered {response.status_code} when asked for an OIDC token")


def _response_problem(response: requests.Response) -> str | None:
    if response.is_redirect:
        return f"it redirects to {response.headers['location']}, which `revalidate_url` should name"
    if not 200 <= response.status_code < 300:
        return f"it answered {response.status_code}"
    if "html" in response.headers.get("content-type", "") and response.content.lstrip()[:1] == b"<":
        return "it answered with a web page, such as a login or the site's own, and not with JSON"
    with suppress(ValueError, AttributeError):
        if response.json().get("revalidated", True) is not True:
            return 'its answer has "revalidated": false'
    return None
