"""A chat app as a frontend: who may write, and what their messages and button presses do.

Each chat is a guest with one conversation, named APP:ADDRESS. Apps deliver a message again when
they are unsure that it arrived, so each has a key, under which it counts once.
"""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Collection
from contextlib import asynccontextmanager

from wakeful.core.errors import StoreError, UsageError, describe_error
from wakeful.core.logs import log
from wakeful.core.tasks import end_tasks
from wakeful.core.text import clip
from wakeful.gateway.chat_app import ChatApp
from wakeful.gateway.posts import APPROVE, REJECT, Poster, to_posts
from wakeful.routines.spec import FRONTEND_PREFIX
from wakeful.runtime.runtime import Runtime
from wakeful.runtime.slash.syntax import read_command
from wakeful.runtime.views import Report

_DAY = 86400.0
_REMEMBERED = 7 * _DAY  # longer than any app goes on redelivering
_SLOW_COMMAND = 2.0
_MAX_STRANGERS = 1000


class Chats:
    """Handles a chat app's input.

    Its listener acknowledges a message once `hear` or `press` returns.
    """

    def __init__(self, runtime: Runtime, app: ChatApp, users: Collection[str]) -> None:
        self._runtime, self._app, self._users = runtime, app, users
        self._internal, self._delivery = runtime.internal, runtime.internal.delivery
        self._poster = Poster(runtime, app)
        self._commands: set[asyncio.Task[None]] = set()
        self._strangers: set[str] = set()

    @asynccontextmanager
    async def open(self) -> AsyncIterator[None]:
        """Deliver this worker's reports to the app's chats during the block."""
        name = self._app.name
        if not self._users:
            log.warning("%s_users is empty, so nobody is heard on %s.", name, name.title())
        try:
            with self._delivery.delivering(name, self._deliver):
                yield
        finally:
            await end_tasks(*self._commands)

    async def hear(
        self, key: str, address: str, user: str, text: str | None, replying_to: str | None = None
    ) -> None:
        """Store a message or an answer, or carry out a command.

        `text` is None for a photo and the like. `replying_to` is the text of one of our own
        messages, if this is a reply to it.
        """
        if not self._admits(user):
            return
        if text is None:
            await self._reply(key, address, "Only text can be read here.")
        elif read_command(text):
            await self._command(key, address, text)
        else:
            await self._take(key, address, text, replying_to)

    async def press(self, address: str, user: str, data: str) -> str | None:
        """Answer an approval, and give what to show for it. None: this user may not."""
        if not self._admits(user):
            return None
        verb, _, asked = data.partition(" ")

        if verb not in (APPROVE, REJECT):
            return "This chat has no such approval."
        try:
            await self._internal.conversations.answer_for_guest(
                self._frontend(address), asked, approved=verb == APPROVE
            )
        except UsageError as error:
            return str(error)
        return "Approved." if verb == APPROVE else "Rejected."

    async def tell_owner(self, text: str) -> None:
        """Tell the default destinations, once a day, of trouble that keeps the app from working."""
        try:
            await self._delivery.send_once(
                f"told {text}",
                _DAY,
                kind="notice",
                text=text,
                conversation=self._app.name,
                scope=None,
                to=self._internal.settings.notify,
            )
        except StoreError as error:
            log.error("%s", error)

    def _admits(self, user: str) -> bool:
        if user in self._users:
            return True
        if user not in self._strangers and len(self._strangers) < _MAX_STRANGERS:
            self._strangers.add(user)
            name = self._app.name
            log.warning(
                "Ignored %s user %s. To hear them, add that id to %s_users.",
                name.title(),
                user,
                name,
            )
        return False

    async def _command(self, key: str, address: str, text: str) -> None:
        """Run a slash command once.

        Its start is stored first, since it has transactions of its own.
        """
        if not await self._delivery.use_key(f"begun {key}", _REMEMBERED):
            cut_off = f"This was interrupted, and may not have taken effect: {clip(text, 200)}"
            await self._reply(key, address, cut_off)
            return
        task = asyncio.create_task(self._take(key, address, text))
        self._commands.add(task)
        # One that waits for a turn must not keep every chat's /stop waiting with it.
        if (await asyncio.wait([task], timeout=_SLOW_COMMAND))[0]:
            self._commands.remove(task)
            task.result()
        else:
            task.add_done_callback(self._forget)

    def _forget(self, command: asyncio.Task[None]) -> None:
        self._commands.remove(command)
        if not command.cancelled() and (error := command.exception()):
            log.error("A command from %s failed: %s", self._app.name, describe_error(error))

    async def _take(
        self, key: str, address: str, text: str, replying_to: str | None = None
    ) -> None:
        try:
            reply = await self._dispatch(key, address, text, replying_to)
        except StoreError:
            raise  # unacknowledged, it will come again
        except UsageError as error:
            reply = str(error)
        except Exception:  # or else this one message would block all that follow it
            log.exception("A message from %s could not be handled.", self._frontend(address))
            reply = "That failed. The worker's log has the cause."
        if reply is not None:
            await self._reply(key, address, reply)

    async def _dispatch(
        self, key: str, address: str, text: str, replying_to: str | None
    ) -> str | None:
        conversations, chat = self._internal.conversations, self._frontend(address)
        if replying_to and await conversations.reply_for_guest(chat, replying_to, text, key=key):
            return None
        conversation = await conversations.open_for_guest(chat)
        if (reply := await conversations.command(conversation, text, guest=True)) is None:
            await conversation.send(text, key=key)
        return reply

    async def _reply(self, key: str, address: str, text: str) -> None:
        """Reply through the outbox. Only the first reply to a message is sent."""
        chat = self._frontend(address)
        await self._delivery.send_once(
            f"answered {key}",
            _REMEMBERED,
            kind="result",
            text=text,
            conversation=chat,
            scope=chat,
            to=[FRONTEND_PREFIX + chat],
        )

    async def _deliver(self, address: str, report: Report) -> None:
        is_its_own = report.scope == self._frontend(address)
        posts = to_posts(report, self._app.longest, with_buttons=is_its_own)
        await self._poster.send(address, report, posts)

    def _frontend(self, address: str) -> str:
        return f"{self._app.name}:{address}"
