"""Checking that bytes are an image which models take."""

from __future__ import annotations

import filetype  # type: ignore[import-untyped]

from wakeful.core.errors import UsageError
from wakeful.core.messages import Image

_TYPES = ("image/png", "image/apng", "image/jpeg", "image/gif", "image/webp")


def to_image(data: bytes, name: str) -> Image:
    """Return the image, with the type that its bytes have. `name` is for the error."""
    if (media_type := filetype.guess_mime(data)) not in _TYPES:
        raise UsageError(f"{name} is not a PNG, JPEG, GIF or WebP image.")
    return Image(data, "image/png" if media_type == "image/apng" else media_type)
