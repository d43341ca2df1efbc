"""Content hashes. Stored results are found by these, so this encoding never changes."""

import hashlib
import json
from bisect import bisect_left
from collections.abc import Iterable, Mapping
from functools import lru_cache
from itertools import accumulate
from typing import Any

from ci_evals.model.listing import File, Listing, SharedListing


def digest(value: Any) -> str:
    """32 hex digits for any JSON value, in which a `File` stands for its mode and content."""
    return hashlib.sha256(_ENCODER.encode(value).encode()).hexdigest()[:32]


def digest_with_listing(inputs: Mapping[str, Any], key: str, parts: Iterable[Listing]) -> str:
    """The digest of `inputs` with, under a `key` that sorts last, the union of some listings.

    It equals `digest` of the same, but a large listing that evals share is encoded only once.
    """
    *small, large = sorted(parts, key=len)
    others = {path: file for part in small for path, file in part.items()}
    if not (isinstance(large, SharedListing) and large):
        return digest({**inputs, key: {**others, **large}} if others or large else inputs)
    assert max(inputs) < key
    paths, starts, text = _encoded(large)
    pieces, done = [], 0
    for path in sorted(others):
        start = starts[bisect_left(paths, path)]
        pieces += [text[done:start], memoryview(_member(path, others[path]))]
        done = start
    first, *rest = filter(None, [*pieces, text[done:]])
    hashed = hashlib.sha256(_ENCODER.encode({**inputs, key: {}}).removesuffix("}}").encode())
    # Each member starts with a comma, which the first doesn't need.
    for piece in (first[1:], *rest, memoryview(b"}}")):
        hashed.update(piece)
    return hashed.hexdigest()[:32]


@lru_cache(maxsize=16)
def _encoded(listing: SharedListing) -> tuple[list[str], list[int], memoryview]:
    """A listing's sorted paths, where each one's member starts, and the text of all members."""
    paths = sorted(listing)
    members = [_member(path, listing[path]) for path in paths]
    return paths, [0, *accumulate(map(len, members))], memoryview(b"".join(members))


def _member(path: str, file: File) -> bytes:
    return f',{_ENCODER.encode(path)}:"{_file(file)}"'.encode()


def _file(value: object) -> str:
    if not isinstance(value, File):
        raise TypeError(f"{type(value).__name__} has no digest")
    return f"{value.mode} {value.digest}"


_ENCODER = json.JSONEncoder(sort_keys=True, separators=(",", ":"), default=_file)
