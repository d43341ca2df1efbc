"""The gzip form of attachments."""

import gzip
import zlib


def compress(content: bytes) -> bytes:
    # With no time in the header, equal content is one object in git.
    return gzip.compress(content, 6, mtime=0)


def decompress(content: bytes, limit: int = 256 << 20) -> bytes:
    """The content of a gzip file. Raises ValueError if it is damaged or larger than `limit`."""
    inflater = zlib.decompressobj(wbits=31)
    try:
        plain = inflater.decompress(content, limit)
    except zlib.error as error:
        raise ValueError(str(error)) from None
    if not inflater.eof:
        raise ValueError("it is cut short or too large")
    return plain
