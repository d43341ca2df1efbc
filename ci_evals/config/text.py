"""Text files as editors save them: UTF-8, or with a byte order mark, UTF-8 or UTF-16."""

import webencodings

from ci_evals.errors import UsageError


def decode(content: bytes, name: str) -> str:
    """The text of the file `name`, with Unix line ends, which prompts are fingerprinted with."""
    try:
        return webencodings.decode(content, "utf-8", errors="strict")[0].replace("\r\n", "\n")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise UsageError(f"{name}: line {line} is not UTF-8. Save the file as UTF-8.") from None


def as_utf8(content: bytes) -> bytes:
    """A script as its interpreter can read it. Bytes that are not UTF-8 stay as they are."""
    text = webencodings.decode(content, "utf-8", errors="surrogateescape")[0]
    return text.encode(errors="surrogateescape")
