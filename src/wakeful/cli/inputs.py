"""Prompts and pictures, from the command line and standard input."""

from __future__ import annotations

import sys
from collections.abc import Sequence

from wakeful.core.errors import UsageError
from wakeful.core.files import encoding_of, open_regular
from wakeful.core.images import to_image
from wakeful.core.messages import Image

_LONGEST_PROMPT = 1_000_000
_LARGEST_IMAGE = 20_000_000


def read_prompt(words: Sequence[str] | None) -> str | None:
    """Return the words as one text, or standard input for a lone `-`.

    None if there are no words.
    """
    if not words:
        return None
    if list(words) != ["-"]:
        return " ".join(words)
    data = sys.stdin.buffer.read(_LONGEST_PROMPT + 1) if sys.stdin else b""
    if len(data) > _LONGEST_PROMPT:
        raise UsageError("The prompt on standard input is over the limit of 1 MB.")
    try:
        return data.decode(encoding_of(data)).removeprefix("\ufeff").strip()
    except UnicodeDecodeError:
        raise UsageError("The prompt on standard input is not UTF-8 text.") from None


def read_image(path: str) -> Image:
    try:
        with open_regular(path) as file:
            data = file.read(_LARGEST_IMAGE + 1)
    except OSError as error:
        raise UsageError(f"Cannot read the image {path}: {error.strerror}.") from None
    if len(data) > _LARGEST_IMAGE:
        raise UsageError(f"The image {path} is over the limit of 20 MB.")
    return to_image(data, path)
