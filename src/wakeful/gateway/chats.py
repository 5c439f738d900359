"""A chat app as a door: who is heard, and what their messages and button presses do.

Each chat is a guest with one conversation, named APP:ADDRESS. Apps deliver a message again when
they are unsure that it arrived, so each has a key, under which it counts once.
"""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Collection
from contextlib import asynccontextmanager

from wakeful.agents.spec import AgentSpec
from wakeful.core.errors import NotFoundError, StoreError, UsageError, describe_error
from wakeful.core.text import clip
from wakeful.gateway.chat_app import ChatApp
from wakeful.gateway.posts import APPROVE, REJECT, Poster, to_posts
from wakeful.routines.turn_context import TurnContext
from wakeful.runtime.control import commands, create, guests
from wakeful.runtime.conversation import Conversation
from wakeful.runtime.delivery.outbox import FRONTEND_PREFIX
from wakeful.runtime.runtime import Runtime, services_of, worker_of
from wakeful.runtime.services import end_tasks, log
from wakeful.runtime.slash import dispatch as slash
from wakeful.runtime.slash.syntax import read_command
from wakeful.runtime.transactions import records
from wakeful.store import approvals, expiring_keys
from wakeful.store.outbox import Report
from wakeful.store.query import Tx

_DAY = 86400.0
_REMEMBERED = 7 * _DAY  # longer than any app goes on redelivering
_SLOW_COMMAND = 2.0
_MAX_STRANGERS = 1000


class Chats:
    """The app's listener calls `hear` and `press`, and acknowledges a message once they return."""

    def __init__(self, runtime: Runtime, app: ChatApp, users: Collection[str]) -> None:
        self._runtime, self._app, self._users = runtime, app, users
        self._services, self._worker = services_of(runtime), worker_of(runtime)
        self._poster = Poster(self._services, app)
        self._commands: set[asyncio.Task[None]] = set()
        self._strangers: set[str] = set()

    @asynccontextmanager
    async def open(self) -> AsyncIterator[None]:
        """While the door is open, this worker's outbox delivers to the app's chats."""
        name = self._app.name
        if not self._users:
            log.warning("%s_users is empty, so nobody is heard on %s.", name, name.title())
        self._worker.outbox.frontends[name] = self._deliver
        self._worker.look_again()
        try:
            yield
        finally:
            del self._worker.outbox.frontends[name]
            await end_tasks(*self._commands)

    async def hear(self, key: str, address: str, user: str, text: str | None) -> None:
        """Store a message, or carry out a command. `text` is None for a photo and the like."""
        if not self._admits(user):
            return
        if text is None:
            await self._reply(key, address, "Only text can be read here.")
        elif read_command(text):
            await self._command(key, address, text)
        else:
            await self._take(key, address, text)

    async def press(self, address: str, user: str, data: str) -> str | None:
        """Answer an approval, and give what to show for it. None: this user may not."""
        if not self._admits(user):
            return None
        verb, _, asked = data.partition(" ")

        def answer(tx: Tx) -> None:
            found = approvals.get(tx, asked) if asked.isprintable() else None
            if verb not in (APPROVE, REJECT) or not found or found.scope != self._frontend(address):
                raise NotFoundError("This chat has no such approval.")
            commands.answer(tx, asked, approved=verb == APPROVE, arguments=None, reason="")

        try:
            await self._services.store.write(answer)
        except UsageError as error:
            return str(error)
        return "Approved." if verb == APPROVE else "Rejected."

    async def tell_owner(self, text: str) -> None:
        """A door that is shut cannot say so itself: the default destinations hear, once a day."""
        context = _context(self._app.name, None, self._services.settings.notify)

        def write(tx: Tx) -> None:
            if not expiring_keys.until(tx, key := f"told {text}"):
                expiring_keys.put(tx, key, tx.now + _DAY)
                records.issue(tx, context, "notice", text)

        try:
            await self._services.store.write(write)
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
        """A command has transactions of its own, so its start is stored first, as a call's is."""
        store = self._services.store
        if not await store.write(
            lambda tx: expiring_keys.put(tx, f"begun {key}", tx.now + _REMEMBERED)
        ):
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

    async def _take(self, key: str, address: str, text: str) -> None:
        try:
            reply = await self._dispatch(key, address, text)
        except StoreError:
            raise  # unacknowledged, it will come again
        except UsageError as error:
            reply = str(error)
        except Exception:  # or else this one message would block all that follow it
            log.exception("A message from %s could not be handled.", self._frontend(address))
            reply = "That failed. The worker's log has the cause."
        if reply is not None:
            await self._reply(key, address, reply)

    async def _dispatch(self, key: str, address: str, text: str) -> str | None:
        frontend, agent = self._frontend(address), create.default_agent(self._services)
        notify = [FRONTEND_PREFIX + frontend]
        settings = guests.conversation_settings(frontend, notify)
        conversation = Conversation(
            self._worker, frontend, agent=agent, scope=frontend, settings=settings
        )
        await self._services.store.write(guests.ensure_budget)
        caller = slash.Caller(self._runtime, conversation, agent, guest=frontend, notify=notify)
        if (reply := await slash.dispatch(caller, text)) is None:
            await conversation.send(text, key=key)
        return reply

    async def _reply(self, key: str, address: str, text: str) -> None:
        """Through the outbox. Only the first reply to a message is sent."""
        frontend = self._frontend(address)

        def write(tx: Tx) -> None:
            if expiring_keys.put(tx, f"answered {key}", tx.now + _REMEMBERED):
                records.issue(
                    tx, _context(frontend, frontend, (FRONTEND_PREFIX + frontend,)), "result", text
                )

        await self._services.store.write(write)

    async def _deliver(self, address: str, report: Report) -> None:
        is_its_own = report.scope == self._frontend(address)
        posts = to_posts(report, self._app.longest, with_buttons=is_its_own)
        await self._poster.send(address, report, posts)

    def _frontend(self, address: str) -> str:
        return f"{self._app.name}:{address}"


def _context(conversation: str, scope: str | None, notify: tuple[str, ...]) -> TurnContext:
    """For a report that the door itself makes."""
    return TurnContext(
        conversation=conversation,
        agent=AgentSpec(),
        tz="UTC",
        source="door",
        scope=scope,
        notify=notify,
    )
