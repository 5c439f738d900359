"""Reading the files that people save, whichever editor saved them."""

from __future__ import annotations

import json
import os
import stat
from typing import BinaryIO

from wakeful.core.errors import UsageError


def read_text(path: str | os.PathLike[str], *, what: str, limit: int = 10_000_000) -> str:
    """Return the file's text, with plain newlines and no byte order mark.

    `what` names it in errors.
    """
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


def open_regular(path: str | os.PathLike[str], *, follow_link: bool = True) -> BinaryIO:
    """Open a regular file for reading. A pipe or a device could block, so it is an OSError."""
    mode = os.stat(path).st_mode
    if not stat.S_ISREG(mode):
        raise OSError(0, "It is a folder" if stat.S_ISDIR(mode) else "It is not a regular file")
    more = 0 if follow_link else os.O_NOFOLLOW
    return open(path, "rb", opener=lambda name, flags: os.open(name, flags | more))


def encoding_of(start: bytes) -> str:
    """Return the Unicode encoding of text that starts so, with its byte order spelled out.

    Decoding with it keeps any byte order mark, so a file can be written back as it was.
    """
    found = json.detect_encoding(start).removesuffix("-sig")
    return (
        found + ("-le" if start[0] == 0xFF else "-be") if found in ("utf-16", "utf-32") else found
    )
