"""An MCP result, turned into what a model can read."""

from __future__ import annotations

import base64
import json
from typing import Any

from mcp import types

from wakeful.core.codec import encode
from wakeful.core.messages import Image
from wakeful.tools.base import ToolOutput

# Providers refuse a whole request for one picture of any other type.
_IMAGE_TYPES = ("image/png", "image/jpeg", "image/gif", "image/webp")


def to_output(result: types.CallToolResult) -> ToolOutput:
    parts = [_part(block) for block in result.content]
    texts = [part for part in parts if isinstance(part, str)]
    structured = result.structured_content
    if structured is not None and not _repeats(structured, texts, result.content):
        texts.append(encode(structured))
    kept = {"_meta": result.meta, "structuredContent": structured}
    return ToolOutput(
        "\n".join(texts),
        images=tuple(part for part in parts if isinstance(part, Image)),
        is_error=result.is_error,
        metadata={key: value for key, value in kept.items() if value is not None} or None,
    )


def _part(block: types.ContentBlock) -> str | Image:
    match block:
        case types.TextContent():
            return block.text
        case types.ImageContent() | types.AudioContent():
            return _binary(block.data, block.mime_type)
        case types.ResourceLink():
            return f"[{block.name}]({block.uri}) {block.description or ''}".rstrip()
    resource = block.resource
    if isinstance(resource, types.TextResourceContents):
        return f"{resource.uri}:\n{resource.text}"
    return _binary(resource.blob, resource.mime_type or "unknown")


def _binary(data: str, media_type: str) -> str | Image:
    if media_type not in _IMAGE_TYPES:
        return f"[Content of type {media_type} cannot be shown.]"
    try:
        picture = base64.b64decode(data)
    except ValueError:
        picture = b""
    return Image(picture, media_type) if picture else "[A damaged image cannot be shown.]"


def _repeats(structured: Any, texts: list[str], blocks: list[types.ContentBlock]) -> bool:
    """Return whether the structured content repeats the text, bare or under a key like `result`."""
    forms = [structured]
    if isinstance(structured, dict) and len(structured) == 1:
        forms += structured.values()
    values = [_loaded(text) for text in texts]
    as_sent = [block.model_dump(by_alias=True, exclude_none=True) for block in blocks]
    copies = [*texts, *values, texts, values, as_sent]
    return bool(blocks) and any(form in copies for form in forms)


def _loaded(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return text
