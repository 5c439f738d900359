"""JSON for everything that is stored or printed, and the ids that name it."""

from __future__ import annotations

import json
import os
from typing import Any

import msgspec

_encoder = msgspec.json.Encoder()


def encode(value: object) -> str:
    """Return JSON text for structs and plain data."""
    try:
        return _encoder.encode(value).decode()
    except UnicodeEncodeError:
        # Lone surrogates arrive from file names, arguments and models. Losing one character
        # is better than losing the write.
        return well_formed(json.dumps(msgspec.to_builtins(value), ensure_ascii=False))


def plain(value: object) -> Any:
    """Return structs as dicts and lists, with times in ISO 8601."""
    return msgspec.json.decode(encode(value))


def well_formed(text: str) -> str:
    """Return the text with lone surrogates replaced, so that it can be written as UTF-8."""
    if text.isascii():
        return text
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def new_id(prefix: str, size: int = 10) -> str:
    """Return a random id that every provider accepts as the id of a tool call."""
    return f"{prefix}_{os.urandom(size).hex()}"
