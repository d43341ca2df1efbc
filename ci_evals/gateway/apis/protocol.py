"""What the gateway has to know of an API."""

import re
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from typing import NamedTuple

from ci_evals.gateway.apis.client import ApiClient
from ci_evals.gateway.apis.fields import Json
from ci_evals.model.usage import Usage


class Fragment(NamedTuple):
    """A piece of a string that a stream sends in several events: `holder[field]`."""

    of: Hashable
    """What all the pieces of one string have in common."""
    holder: Json
    field: str
    id: object = None
    """Its call's id, if the piece states one. Another id starts another string."""


def bearer(key: str) -> dict[str, str]:
    return {"authorization": f"Bearer {key}"}


@dataclass(frozen=True)
class Api:
    """One API for calling a model. Most need only the fields that have no default."""

    path: re.Pattern[str]
    """The paths that an agent may call.

    The group `rest` goes after the provider's root. `free` matches where tokens are only counted,
    and `model` where the path names the model.
    """
    client: ApiClient
    usage: Callable[[Json], Usage]
    """Turns the provider's token counts into ours."""
    is_end: Callable[[Json], bool]
    """Whether an event of a stream shows that the model has finished."""
    history: str
    """The key of a request's conversation."""
    fragments: Callable[[Json], Iterable[Fragment]]
    """The pieces of longer strings that an event of a stream holds, for replay to rewrite."""
    id_places: tuple[tuple[str, ...], ...]
    """The keys that lead to each kind of item whose `id` no model reads, and a CLI may make up."""
    is_opening: Callable[[Json], bool] = lambda _: False
    """Whether an event of a stream has no output of the model yet."""
    block_reason: Callable[[Json], object] = lambda _: None
    """The provider's reason, if an event says that a safety filter stopped the response."""
    root: Callable[[str, re.Match[str]], str] = lambda base, _: base
    """The start of the provider's URL, from its base URL and the path that the agent called."""
    key_headers: Callable[[str], dict[str, str]] = bearer
    last_data: bytes | None = None
    """The data of a stream's last line, in an API that marks its end in this way."""
    usage_at_end: bool = True
    """Whether the event that shows the end has the final token counts."""
    usage_options: Callable[[Json], Json] = lambda _: {}
    """The fields to add to a streamed request whose response would not report its tokens."""
    body_error: Callable[[Json], str | None] = lambda _: None
    """What is wrong with a body that has a status of 200 but is of no use."""
