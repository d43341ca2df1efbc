"""Text files as editors save them."""

import codecs

from ci_evals.errors import UsageError


def decode(content: bytes, name: str) -> str:
    """The text without its byte order mark, and with Unix line ends."""
    utf16 = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        text = content.decode("utf-16" if utf16 else "utf-8-sig")
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise UsageError(f"{name}: line {line} is not UTF-8. Save the file as UTF-8.") from None
    if "\0" in text:
        raise UsageError(f"{name}: holds NUL bytes, as UTF-16 does. Save the file as UTF-8.")
    return text.replace("\r\n", "\n")
