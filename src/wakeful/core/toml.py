"""TOML files, as people save them."""

from __future__ import annotations

import re
import tomllib
import unicodedata
from pathlib import Path
from typing import Any

from wakeful.core.errors import UsageError
from wakeful.core.files import read_text


def read_toml(path: str | Path) -> dict[str, Any]:
    """Return the file's top table, or raise a UsageError that names the line and the cause."""
    return parse_toml(read_text(path, what="TOML file"), path)


def parse_toml(text: str, path: str | Path) -> dict[str, Any]:
    """Return the top table of text that has been read already."""
    try:
        return tomllib.loads(text)
    except ValueError as error:  # besides TOMLDecodeError, an integer with too many digits
        raise UsageError(
            f"{path} is not valid TOML: {error}.{_odd_character(text, error)}"
        ) from None
    except RecursionError:
        raise UsageError(f"{path} is nested too deeply to be read.") from None


def _odd_character(text: str, error: ValueError) -> str:
    """Name the character at the error, since a no-break space or a curly quote is hard to see."""
    if not (place := re.search(r"at line (\d+), column (\d+)", str(error))):
        return ""
    line, column = map(int, place.groups())
    character = text.split("\n")[line - 1][column - 1 : column]
    if character.isascii():
        return ""
    return f" The character there is U+{ord(character):04X} {unicodedata.name(character, '')}."
