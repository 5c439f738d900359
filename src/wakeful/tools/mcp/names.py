"""Names for MCP tools. MCP allows dots, any script and 128 characters; providers do not."""

from __future__ import annotations

import hashlib
import re
from collections import Counter
from collections.abc import Iterable

_LONGEST = 64


def safe_name(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9_-]", "_", name)


def tool_names(server: str, tools: Iterable[str]) -> dict[str, str]:
    """Return our name for each of a server's tools. It does not depend on their order."""
    names = {tool: safe_name(f"{server}__{tool}") for tool in tools}
    uses = Counter(names.values())
    for tool, name in names.items():
        if len(name) > _LONGEST or (uses[name] > 1 and safe_name(tool) != tool):
            digest = hashlib.sha256(f"{server}\0{tool}".encode()).hexdigest()[:8]
            names[tool] = f"{name[: _LONGEST - len(digest) - 1]}_{digest}"
    return names
