"""Conversations, and the calls in them that wait for a person or an event."""

from __future__ import annotations

import asyncio
from hashlib import blake2b
from typing import Any

from msgspec import Struct

from wakeful.agents.base import TurnResult
from wakeful.core.codec import encode
from wakeful.core.errors import UsageError
from wakeful.core.images import to_image
from wakeful.core.messages import Message
from wakeful.core.tasks import first_of
from wakeful.runtime.conversation import Conversation
from wakeful.runtime.slash.syntax import read_command
from wakeful.runtime.views import Approval, ConversationInfo
from wakeful.web.api.routing import Api, Body, Paging
from wakeful.web.site import Here, Site

api = Api("Conversations and approvals")

_REMEMBERED = 7 * 86400


class NewMessage(Body):
    text: str
    images: tuple[bytes, ...] = ()
    deliver: bool = True
    wait: bool = False
    key: str | None = None
    agent: str | None = None
    scope: str | None = None


class Answered(Struct):
    """A command's `reply`, or the `turn` that was waited for, or neither."""

    reply: str | None = None
    turn: TurnResult | None = None


class Approving(Body):
    arguments: dict[str, Any] | None = None
    scope: str | None = None
    always: bool = False


class Rejecting(Body):
    reason: str = ""
    scope: str | None = None


class Answering(Body):
    text: str
    scope: str | None = None


class Resolving(Body):
    key: str
    result: Any = None
    scope: str | None = None


class Resolved(Struct):
    """`awaited` is false if no call waited, so that the result is kept for the next one."""

    awaited: bool


@api.route("GET", "/conversations")
async def list_conversations(site: Here, paging: Paging) -> list[ConversationInfo]:
    """List conversations by id. Each routine has one."""
    found = await site.runtime.internal.conversations.page(paging.cursor, paging.limit + 1)
    return paging.cut(found, lambda each: each.id)


@api.route("GET", "/conversations/{id:path}/messages")
async def list_messages(site: Here, id: str, paging: Paging) -> list[Message]:
    """List the newest messages, oldest first. The next page holds those before them."""
    conversations = site.runtime.internal.conversations
    return paging.newest(await conversations.messages(id, paging.before, paging.limit + 1))


@api.route("POST", "/conversations/{id:path}/messages")
async def send_message(site: Here, id: str, body: NewMessage) -> Answered:
    """Send a message, or a slash command such as `/loop 5m check the deploy`.

    With `wait` the answer holds the turn. Otherwise the reply leaves as a report. Sending again
    under the same `key` does nothing; a command's key is remembered for 7 days.

    With `deliver` false the reply stays in the conversation, where the dashboard's chat shows it,
    and so does a command with its reply; `/compact` is then answered as soon as it is stored.
    `images` are PNG, JPEG, GIF or WebP files in base64.
    """
    if body.wait and body.key is not None:
        raise UsageError("Give `wait` or `key`, not both.")
    if body.key is not None and not (body.key.isprintable() and len(body.key) <= 200):
        raise UsageError("Bad `key`: it must be one line of at most 200 characters.")
    images = [to_image(data, f"Image {number}") for number, data in enumerate(body.images, 1)]
    if images and read_command(body.text):
        raise UsageError("A slash command takes no images.")
    conversation = await _open(site, id, body)
    if (reply := await site.until_closing(_command(site, conversation, body))) is not None:
        return Answered(reply=reply)
    if body.wait:
        return Answered(turn=await site.until_closing(conversation.run(body.text, images=images)))
    if body.deliver:
        await conversation.send(body.text, images=images, key=body.key)
    else:
        conversations = site.runtime.internal.conversations
        await conversations.send_without_delivery(conversation, body.text, images, body.key)
    return Answered()


@api.route("POST", "/conversations/{id:path}/cancel", 204)
async def cancel_turn(site: Here, id: str) -> None:
    """End the turn that is running or waits, and drop the messages that wait."""
    await site.runtime.internal.conversations.require(id)
    await site.runtime.conversation(id).cancel()


@api.route("GET", "/approvals")
async def list_approvals(site: Here, paging: Paging, scope: str | None = None) -> list[Approval]:
    """List the approvals and questions that wait for a person, oldest first."""
    waiting = await site.runtime.approvals(scope=scope)
    return paging.by_key(waiting, lambda each: f"{each.asked_at:%Y%m%d%H%M%S%f}{each.id}")


@api.route("POST", "/approvals/{id}/approve", 204)
async def approve_call(site: Here, id: str, body: Approving) -> None:
    """Let the call run, once. Edited `arguments` are checked against the policy again.

    With `always`, the narrowest rule that allows the call joins its routine.
    """
    await site.runtime.approve(id, arguments=body.arguments, scope=body.scope, always=body.always)


@api.route("POST", "/approvals/{id}/reject", 204)
async def reject_call(site: Here, id: str, body: Rejecting) -> None:
    await site.runtime.reject(id, body.reason, scope=body.scope)


@api.route("POST", "/approvals/{id}/answer", 204)
async def answer_question(site: Here, id: str, body: Answering) -> None:
    """Answer an agent's question. With a `scope`, another scope's question is not found."""
    await site.runtime.answer(id, body.text, scope=body.scope)


@api.route("POST", "/resolve")
async def resolve_event(site: Here, body: Resolving) -> Resolved:
    """Give the result of an outside event to the calls that wait for its key."""
    return Resolved(await site.runtime.resolve(body.key, body.result, scope=body.scope))


async def _command(site: Site, conversation: Conversation, body: NewMessage) -> str | None:
    """Run a slash command. Under a key its start is stored first, so that it runs once."""
    conversations, delivery = site.runtime.internal.conversations, site.runtime.internal.delivery
    run = conversations.command
    if not body.deliver and (command := read_command(body.text)):
        if command.name == "compact" and not body.wait:
            return await _start_command(site, conversation, body)
        return await conversations.kept_command(conversation, body.text, body.key)
    if body.key is None or not read_command(body.text):
        return await run(conversation, body.text)
    key = f"command {blake2b(encode([conversation.id, body.key]).encode()).hexdigest()[:32]}"
    if not await delivery.use_key(key, _REMEMBERED):
        return "A command has been sent under this key already, so nothing was done."
    try:
        return await run(conversation, body.text)
    except UsageError:  # nothing was done, so the key is not used up
        await delivery.release_key(key)
        raise


async def _start_command(site: Site, conversation: Conversation, body: NewMessage) -> str:
    """Start a command that calls a model, and return once it is stored. Its reply is kept."""
    conversations, stored = site.runtime.internal.conversations, asyncio.Event()
    task = site.start(conversations.kept_command(conversation, body.text, body.key, stored))
    await first_of(stored.wait(), asyncio.wait([task]))
    return (
        task.result() if task.done() else "It has started. Its reply will be in the conversation."
    )


async def _open(site: Site, id: str, body: NewMessage) -> Conversation:
    """Open a conversation, keeping the destinations that it has."""
    found = await site.runtime.internal.conversations.settings(id)
    if found and found.notify:
        return site.runtime.internal.conversations.open(id, agent=body.agent, scope=body.scope)
    return site.runtime.conversation(id, agent=body.agent, scope=body.scope)
