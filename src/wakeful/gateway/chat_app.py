"""The interface that a chat app implements. The rules are in `chats`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple, Protocol


class Button(NamedTuple):
    label: str
    data: str  # comes back when it is pressed


class Post(NamedTuple):
    """One outgoing message, in plain text."""

    text: str
    buttons: Sequence[Button] = ()
    file: tuple[str, bytes] | None = None  # its name and content; `text` is then its caption
    wants_reply: bool = False  # the app should offer to reply to this very message

    @property
    def file_bytes(self) -> int:
        return len(self.file[1]) if self.file else 0


class ChatApp(Protocol):
    """One chat app. An address names one chat, or one topic in it, and never changes."""

    name: str
    longest: int  # a message, in UTF-16 units

    def pace(self, address: str) -> tuple[str, float]:
        """Return what the app's rate limit counts by, and the seconds to leave between messages."""

    async def send(self, address: str, post: Post) -> None:
        """Make one attempt to send.

        Raises NotSent if another may succeed, and Refused if none will.
        """
