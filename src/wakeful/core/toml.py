"""TOML files, as people save them."""

from __future__ import annotations

import tomllib
from pathlib import Path
from typing import Any

from wakeful.core.errors import UsageError
from wakeful.core.files import read_text


def read_toml(path: str | Path) -> dict[str, Any]:
    """The file's top table, or a UsageError that names the file, the line and the cause."""
    return parse_toml(read_text(path, what="TOML file"), path)


def parse_toml(text: str, path: str | Path) -> dict[str, Any]:
    """Likewise, for text that has been read already."""
    try:
        return tomllib.loads(text)
    except ValueError as error:  # besides TOMLDecodeError, an integer with too many digits
        raise UsageError(f"{path} is not valid TOML: {error}.") from None
    except RecursionError:
        raise UsageError(f"{path} is nested too deeply to be read.") from None
