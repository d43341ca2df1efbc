"""Reading a response as it comes."""

from collections.abc import Iterable, Iterator

from requests import Response
from urllib3.exceptions import HTTPError

_LARGEST_RESPONSE = 64 << 20


def chunks_of(response: Response) -> Iterator[bytes]:
    """Each part of a response's body as soon as it is there. A broken one raises `OSError`."""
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
