"""Keeping prompts out of Temporal, though an unnamed routine is called by its prompt's first words.

The activity must find the conversation again, so the words are enciphered rather than hashed.
"""

from __future__ import annotations

import re
from hashlib import sha256, shake_256

_ENDING = r"(-[0-9a-f]{8})(@.*|)"  # a derived name's digest, and the replica of a child
_MASKED = re.compile(rf"~((?:[0-9a-f]{{2}})+){_ENDING}")
_TO_MASK = re.compile(rf"([a-z0-9-]{{1,24}}|~[0-9a-f]+){_ENDING}")  # and what would pass for masked


class Mask:
    """Hides names that were made from a prompt.

    Its key is the store's identity, of which Temporal sees only the hash in `store`.
    """

    def __init__(self, identity: str) -> None:
        self._key = identity
        self.store = sha256(identity.encode()).hexdigest()[:12]

    def hide(self, conversation: str) -> str:
        if not (found := _TO_MASK.fullmatch(conversation)):
            return conversation
        words, digest, replica = found.groups()
        return f"~{self._flip(words.encode(), digest).hex()}{digest}{replica}"

    def reveal(self, shown: str) -> str:
        if not (found := _MASKED.fullmatch(shown)):
            return shown
        hidden, digest, replica = found.groups()
        return self._flip(bytes.fromhex(hidden), digest).decode(errors="replace") + digest + replica

    def _flip(self, data: bytes, digest: str) -> bytes:
        pad = shake_256((self._key + digest).encode()).digest(len(data))
        return bytes(a ^ b for a, b in zip(data, pad, strict=True))
