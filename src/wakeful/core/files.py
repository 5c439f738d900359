"""Reading the files that people save, whichever editor saved them."""

from __future__ import annotations

import codecs
import os
import stat
from typing import BinaryIO

from wakeful.core.errors import UsageError

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32-le"),  # begins with the mark of UTF-16, so it comes first
    (codecs.BOM_UTF32_BE, "utf-32-be"),
    (codecs.BOM_UTF16_LE, "utf-16-le"),
    (codecs.BOM_UTF16_BE, "utf-16-be"),
)


def read_text(path: str | os.PathLike[str], *, what: str, limit: int = 10_000_000) -> str:
    """The file's text, with plain newlines and no byte order mark. `what` names it in errors."""
    failure = f"Cannot read the {what} {os.fspath(path)}"
    try:
        with open_regular(path) as file:
            data = file.read(limit + 1)
    except OSError as error:
        raise UsageError(f"{failure}: {error.strerror}.") from error
    except ValueError as error:
        raise UsageError(f"{failure}: {error}.") from error
    if len(data) > limit:
        raise UsageError(f"{failure}: it is larger than the limit of {limit / 1e6:g} MB.")
    encoding = encoding_of(data)
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        line = data[: error.start].decode(encoding, "replace").count("\n") + 1
        cause = f"line {line} is not valid {encoding.upper()}. Save the file as UTF-8"
        raise UsageError(f"{failure}: {cause}.") from error
    if "\0" in text:
        raise UsageError(f"{failure}: it is not text.")
    return text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


def open_regular(path: str | os.PathLike[str]) -> BinaryIO:
    """Open for reading. A pipe or a device, which could block for ever, is an OSError."""
    mode = os.stat(path).st_mode
    if not stat.S_ISREG(mode):
        raise OSError(0, "It is a folder" if stat.S_ISDIR(mode) else "It is not a regular file")
    return open(path, "rb")


def encoding_of(start: bytes) -> str:
    """The encoding of text that starts so. Decoding with it keeps any byte order mark."""
    for mark, encoding in _MARKS:
        if start.startswith(mark):
            return encoding
    # UTF-16 without a mark shows in the zero half of each ASCII character.
    zeros = [byte == 0 for byte in start[:4]]
    if zeros == [False, True, False, True]:
        return "utf-16-le"
    if zeros == [True, False, True, False]:
        return "utf-16-be"
    return "utf-8"
