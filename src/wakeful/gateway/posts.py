"""From a report to messages in a chat: cut to length, paced, and continued after a failure."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from itertools import islice

from wakeful.core.codec import encode
from wakeful.core.errors import NotSent
from wakeful.core.splitting import split
from wakeful.core.text import printable, spelled_out
from wakeful.gateway.chat_app import Button, ChatApp, Post
from wakeful.runtime.runtime import Runtime
from wakeful.runtime.views import SEND_TIMEOUT, Report, WaitingCall

APPROVE, REJECT = "approve", "reject"

_MAX_PARTS = 3  # more would flood the chat, and hold up what comes next
_OPENING = 400
_LONGEST_WAIT = SEND_TIMEOUT - 3.5  # a send that is cut off may arrive all the same, and so twice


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
    whole = printable(text).strip() or "(no text)"
    *earlier, last = islice(split(whole, longest), _MAX_PARTS + 1)
    if len(earlier) == _MAX_PARTS:
        opening = f"{whole[:_OPENING]}…\n\nThe whole text is attached."
        return [Post(opening, buttons, file=("report.txt", whole.encode()))]
    return [*map(Post, earlier), Post(last, buttons)]


class Poster:
    def __init__(self, runtime: Runtime, app: ChatApp) -> None:
        self._internal, self._app = runtime.internal, app
        self._free_at: dict[str, float] = {}

    async def send(self, address: str, report: Report, posts: Sequence[Post]) -> None:
        """Try once to send the posts and the report's files, starting after the last that went."""
        stored = self._internal.delivery.stored_send(self._app.name, address, report.id)
        files = [Post(each.name, file=each) for each in await stored.files()]
        await stored.send_parts([*posts, *files], partial(self._send_in_turn, address))

    async def _send_in_turn(self, address: str, post: Post, timeout: float) -> None:
        clock = self._internal.clock
        chat, gap = self._app.pace(address)
        now = clock.monotonic()
        wait = max(self._free_at.get(chat, now) - now, 0)
        if wait > _LONGEST_WAIT:
            raise NotSent(f"The rate limit of {self._app.name} holds it back.", wait)
        self._free_at[chat] = now + wait + gap
        try:
            async with clock.timeout(timeout):
                if wait:
                    await clock.sleep(wait)
                await self._app.send(address, post)
        except TimeoutError:
            raise NotSent(f"{self._app.name} gave no answer in {round(timeout)} s.") from None
        except NotSent as error:
            if error.retry_after:  # the chat's other topics wait too
                self._free_at[chat] = clock.monotonic() + error.retry_after
            raise
