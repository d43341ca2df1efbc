"""What a provider's error means, and how long to wait before asking again."""

import json
import random
import re
import threading
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import Literal

from urllib3 import Retry
from urllib3.exceptions import InvalidHeader

Fault = Literal["passing", "key", "model", "overflow", "request"]
"""Worth retrying; the account is refused; the model is; the context is full; anything else."""

LONGEST_WAIT = 300.0

_ACCOUNT = re.compile(
    r"insufficient_quota|credit balance|billing_hard_limit|specified (workspace )?API usage limits"
    r"|API_KEY_INVALID|API key (not valid|expired)|invalid_api_key|authentication_error",
    re.IGNORECASE,
)
_MODEL = re.compile(
    r"model_not_found|(unknown|invalid) model|model\b.{0,100}\b(does not exist|not found)",
    re.IGNORECASE,
)
_OVERFLOW = re.compile(
    r"context_length_exceeded|prompt is too long|maximum context length|exceed_context_size"
    r"|exceeds? (the )?(available )?context|exceeds the maximum number of tokens",
    re.IGNORECASE,
)


def classify(status: int, text: str) -> Fault:
    """The kind of fault that an error is. A status of 200 stands for one inside a stream."""
    if status in (401, 402) or (status < 500 and _ACCOUNT.search(text)):
        return "key"
    if status == 413 or (status != 429 and _OVERFLOW.search(text)):
        return "overflow"
    if status in (408, 409, 429) or status >= 500:
        return "passing"
    if status in (403, 404) or 300 <= status < 400 or names_no_model(text):
        return "model"
    return "passing" if status == 200 else "request"


def names_no_model(text: str) -> bool:
    """Whether the provider says that it has no such model."""
    return bool(_MODEL.search(text))


def gist(text: str) -> str:
    """The provider's own sentence, without the JSON around it."""
    with suppress(ValueError, TypeError, LookupError, AttributeError, RecursionError):
        parsed = json.loads(text)
        error = parsed[0] if isinstance(parsed, list) else parsed
        error = error.get("error", error)
        text = error if isinstance(error, str) else str(error["message"])
    return " ".join(text.split())[:300]


def stated_wait(headers: Mapping[str, str], text: str) -> float | None:
    with suppress(KeyError, ValueError):
        return max(0.0, float(headers["retry-after-ms"]) / 1000)
    with suppress(KeyError, InvalidHeader):
        return Retry().parse_retry_after(headers["retry-after"])
    found = re.search(r'"retryDelay":\s*"(\d+(\.\d+)?)s"', text)
    return float(found[1]) if found else None


class Backoff:
    """The time until which requests to one model are held back.

    All trials share it, so that a rate limit which one meets holds the others back too.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._until = 0.0

    def hold(self, stated: float | None, failures: int) -> None:
        wait = min(60, 2 ** (failures - 1)) * random.uniform(0.75, 1) if stated is None else stated
        with self._lock:
            self._until = max(self._until, time.monotonic() + wait)

    def remaining(self) -> float:
        return max(0.0, self._until - time.monotonic())
