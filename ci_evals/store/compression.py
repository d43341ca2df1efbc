"""The gzip form of attachments."""

import gzip
import zlib

_LARGEST = 256 << 20


def compress(content: bytes) -> bytes:
    # With no time in the header, equal content is one object in git.
    return gzip.compress(content, 6, mtime=0)


def decompress(content: bytes, limit: int = _LARGEST) -> bytes:
    """The content of a gzip file. Raises ValueError if it is damaged or larger than `limit`."""
    return first_member(content, limit)[0]


def first_member(content: bytes | memoryview, limit: int = _LARGEST) -> tuple[bytes, int]:
    """The content of the first of several concatenated gzip files, and its compressed size."""
    inflater = zlib.decompressobj(wbits=31)
    try:
        plain = inflater.decompress(content, limit)
    except zlib.error as error:
        raise ValueError(str(error)) from None
    if not inflater.eof:
        raise ValueError("it is cut short or too large")
    return plain, len(content) - len(inflater.unused_data)
