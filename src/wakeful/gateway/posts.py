"""From a report to messages in a chat: cut to length, paced, and continued after a failure."""

from __future__ import annotations

from collections.abc import Sequence

from wakeful.core.codec import encode
from wakeful.core.errors import NotSent
from wakeful.core.text import printable, spelled_out
from wakeful.gateway.chat_app import Button, ChatApp, Post
from wakeful.runtime.runtime import Runtime
from wakeful.runtime.views import SEND_TIMEOUT, Report, WaitingCall

APPROVE, REJECT = "approve", "reject"

_MAX_PARTS = 3  # more would flood the chat, and hold up what comes next
_OPENING = 400
_LAST_START = SEND_TIMEOUT - 3.5  # a send that is cut off may arrive all the same, and so twice
_REMEMBERED = 2 * 86400.0  # longer than the outbox keeps trying


def to_posts(report: Report, longest: int, *, with_buttons: bool) -> list[Post]:
    """Return the messages that show a report. A question is shown alone, to be replied to."""
    if report.kind == "question":
        return [post._replace(wants_reply=True) for post in _fit(report.text, longest)]
    if report.calls and with_buttons:
        return [post for call in report.calls for post in _request(report, call, longest)]
    is_named = report.kind == "result" and report.routine and report.source != "follow_up"
    return _fit(f"{report.routine}:\n{report.text}" if is_named else report.text, longest)


def _request(report: Report, call: WaitingCall, longest: int) -> list[Post]:
    """Return the request for an approval: its diff or all its arguments, with nothing invisible."""
    shown = call.diff or spelled_out(encode(call.arguments))
    buttons = [Button(verb.title(), f"{verb} {call.id}") for verb in (APPROVE, REJECT)]
    text = f"{report.routine or 'The agent'} asks to call {call.tool} with:\n{shown}"
    return _fit(text, longest, buttons)


def _fit(text: str, longest: int, buttons: Sequence[Button] = ()) -> list[Post]:
    rest = whole = printable(text).strip() or "(no text)"
    parts: list[str] = []
    while rest and len(parts) < _MAX_PARTS:
        part = _first_part(rest, longest)
        parts.append(part)
        rest = rest[len(part) :].lstrip("\n")
    if rest:
        return [Post(f"{whole[:_OPENING]}…\n\nThe whole text is attached.", buttons, file=whole)]
    *earlier, last = (part for part in parts if part.strip())
    return [*map(Post, earlier), Post(last, buttons)]


def _first_part(text: str, longest: int) -> str:
    """Return as much as fits, up to the end of a line or a word if one is near."""
    head = text[:longest].encode("utf-16-le")[: 2 * longest].decode("utf-16-le", "ignore")
    if len(head) < len(text):
        for gap in "\n ":
            if (end := head.rfind(gap, len(head) // 2)) > 0:
                return head[: end + 1]
    return head


class Poster:
    def __init__(self, runtime: Runtime, app: ChatApp) -> None:
        self._internal, self._app = runtime.internal, app
        self._free_at: dict[str, float] = {}

    async def send(self, address: str, report: Report, posts: Sequence[Post]) -> None:
        """Try once to send the posts, starting after the last that is known to have gone."""
        clock, delivery = self._internal.clock, self._internal.delivery
        last_start = clock.monotonic() + _LAST_START
        keys = [f"posted {report.id} {self._app.name}:{address} {n}" for n in range(len(posts))]
        try:
            async with clock.timeout(SEND_TIMEOUT):
                for key, post in zip(keys, posts, strict=True):
                    if not await delivery.is_used(key):
                        await self._send_in_turn(address, post, last_start)
                        await delivery.use_key(key, _REMEMBERED)
        except TimeoutError:
            raise NotSent(f"{self._app.name} gave no answer in {SEND_TIMEOUT:g} s.") from None

    async def _send_in_turn(self, address: str, post: Post, last_start: float) -> None:
        clock = self._internal.clock
        chat, gap = self._app.pace(address)
        now = clock.monotonic()
        start = max(now, self._free_at.get(chat, now))
        if start > last_start:
            raise NotSent(f"The rate limit of {self._app.name} holds it back.", start - now)
        self._free_at[chat] = start + gap
        if start > now:
            await clock.sleep(start - now)
        try:
            await self._app.send(address, post)
        except NotSent as error:
            if error.retry_after:  # the chat's other topics wait too
                self._free_at[chat] = clock.monotonic() + error.retry_after
            raise
