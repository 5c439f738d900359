"""Telegram as a chat app. An address is a chat's id, or CHAT:TOPIC."""

from __future__ import annotations

import asyncio
import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any

from wakeful.core.backoff import backoff
from wakeful.core.clock import Clock, PendingIO
from wakeful.core.errors import NotSent, Refused, UsageError, describe_error
from wakeful.core.logs import log
from wakeful.core.proxies import httpx_options, proxy_for
from wakeful.gateway.chat_app import Post
from wakeful.gateway.chats import Chats
from wakeful.runtime.runtime import Runtime

try:
    import httpx
    import telegram
    from telegram import error as errors
    from telegram.constants import FloodLimit, MessageLimit
    from telegram.request import HTTPXRequest
except ImportError:
    raise UsageError(
        "A Telegram token is set, but its library is missing. Run: pip install 'wakeful[telegram]'"
    ) from None

_TOKEN = re.compile(r"[0-9]+:[A-Za-z0-9_-]+")
_COMMAND = re.compile(r"(/\w+)(?:@(\w+))?(?=\s|$)")
_LONG_POLL = 50
_LONGEST_BACKOFF = 60.0
_LOG_AGAIN = 3600.0
_LIBRARY_LOGS = ("httpx", "telegram.Bot", "telegram.request.BaseRequest")

_BAD_TOKEN = "Telegram refuses the bot's token. Check telegram_token, then restart the worker."
_OTHER_LISTENER = (
    "Something else takes this Telegram bot's messages: another worker or program with its "
    "token, or a webhook. Only one can listen."
)


async def run_telegram(runtime: Runtime) -> None:
    """Listen and deliver until cancelled. What goes wrong at Telegram is reported, not raised."""
    settings = runtime.internal.settings
    token = settings.telegram_token or ""
    # A malformed token could be escaped in a URL, and would then not be found and hidden in logs.
    proxy, problem = None, None if _TOKEN.fullmatch(token) else _BAD_TOKEN
    try:
        proxy = proxy_for(settings.telegram_api_url)
    except UsageError as error:
        problem = f"Telegram cannot be reached: {error} Then restart the worker."
    # The library uses httpx, which takes the same options but trusts other certificates.
    options = httpx_options(proxy) | {"verify": httpx.create_ssl_context()}
    async with HTTPXRequest(httpx_kwargs=options) as http:
        with _kept_out_of_logs(token):
            base_url = f"{settings.telegram_api_url.rstrip('/')}/bot"
            bot = telegram.Bot(token, base_url, request=http, get_updates_request=http)
            chats = Chats(runtime, _Telegram(bot), {str(user) for user in settings.telegram_users})
            if problem:
                log.error("%s", problem)
                await chats.tell_owner(problem)
                await asyncio.Future()
            async with chats.open():
                await _Listener(bot, chats, runtime.internal.clock).run()


class _Telegram:
    name = "telegram"
    longest = int(MessageLimit.MAX_TEXT_LENGTH)

    def __init__(self, bot: telegram.Bot) -> None:
        self._bot = bot

    def pace(self, address: str) -> tuple[str, float]:
        chat = address.partition(":")[0]
        if chat.startswith("-"):  # a group
            return chat, 60 / FloodLimit.MESSAGES_PER_MINUTE_PER_GROUP
        return chat, 1 / FloodLimit.MESSAGES_PER_SECOND_PER_CHAT

    async def send(self, address: str, post: Post) -> None:
        if not (place := re.fullmatch(r"(-?[0-9]+)(?::([0-9]+))?", address)):
            raise Refused(f"{address!r} is not a Telegram chat: write CHAT or CHAT:TOPIC.")
        try:
            with PendingIO():
                await self._send(int(place[1]), int(place[2]) if place[2] else None, post)
        except (errors.Forbidden, errors.BadRequest, errors.ChatMigrated) as error:
            raise Refused(_describe(error, self._bot.token)) from None
        except errors.TelegramError as error:
            raise NotSent(_describe(error, self._bot.token), _retry_after(error)) from None

    async def _send(self, chat: int, topic: int | None, post: Post) -> None:
        row = [
            telegram.InlineKeyboardButton(text, callback_data=data) for text, data in post.buttons
        ]
        keyboard = telegram.InlineKeyboardMarkup([row]) if row else None
        markup = telegram.ForceReply() if post.wants_reply else keyboard
        common: dict[str, Any] = {"message_thread_id": topic, "reply_markup": markup}
        if post.file is None:
            # For a preview Telegram would fetch a URL that a model wrote, with whatever is in it.
            no_preview = telegram.LinkPreviewOptions(is_disabled=True)
            await self._bot.send_message(chat, post.text, link_preview_options=no_preview, **common)
        else:
            name, content = post.file
            file = telegram.InputFile(content, name)
            await self._bot.send_document(chat, file, caption=post.text, **common)


class _Listener:
    def __init__(self, bot: telegram.Bot, chats: Chats, clock: Clock) -> None:
        self._bot, self._chats, self._clock = bot, chats, clock
        self._me: telegram.User | None = None
        self._offset: int | None = None
        self._logged_at: dict[str, float] = {}

    async def run(self) -> None:
        failures = 0
        while True:
            try:
                await self._poll()
                failures = 0
            except Exception as error:  # whatever the server sends, routines must go on
                await self._report(error)
                failures += 1
                delay = backoff(failures, first=1, longest=_LONGEST_BACKOFF)
                await self._clock.sleep(max(delay, _retry_after(error) or 0))

    async def _poll(self) -> None:
        if self._me is None:
            with PendingIO():
                self._me = await self._bot.get_me()
            log.info("Listening on Telegram as @%s.", self._me.username)
        # Telegram deletes the updates before the offset, so it advances only past stored ones.
        updates = await self._bot.get_updates(
            self._offset, timeout=_LONG_POLL, allowed_updates=("message", "callback_query")
        )
        self._offset = None  # after a week with no update, Telegram may restart at a lower id
        for update in updates:
            if update.message:
                await self._hear(f"telegram {self._me.id} {update.update_id}", update.message)
            elif update.callback_query:
                await self._press(update.callback_query)
            self._offset = update.update_id + 1

    async def _hear(self, key: str, message: telegram.Message) -> None:
        text = message.text
        if message.from_user is None or (text is None and not message.effective_attachment):
            return  # someone joined, a topic was renamed, or the like
        if text and (command := _COMMAND.match(text)):
            name, addressee = command.groups()
            if addressee and addressee.lower() != self._bot.username.lower():
                return
            text = "/help" if name == "/start" else name + text[command.end() :]
        earlier = message.reply_to_message
        is_ours = earlier and earlier.from_user and earlier.from_user.id == self._bot.id
        replying_to = earlier.text if earlier and is_ours else None
        await self._chats.hear(key, _address(message), str(message.from_user.id), text, replying_to)

    async def _press(self, query: telegram.CallbackQuery) -> None:
        if not isinstance(query.message, telegram.Message):
            return  # it has been deleted, so its topic is unknown
        user = str(query.from_user.id)
        shown = await self._chats.press(_address(query.message), user, query.data or "")
        try:
            with PendingIO():
                await query.answer(shown or "You may not answer this.")
                if shown:
                    await query.edit_message_reply_markup(None)
        except errors.TelegramError as error:  # the answer is already stored, so it still counts
            log.warning("A button's press was not confirmed. %s", _describe(error, self._bot.token))

    async def _report(self, error: Exception) -> None:
        cause, now = _describe(error, self._bot.token), self._clock.monotonic()
        recent = self._logged_at.items()
        self._logged_at = {said: at for said, at in recent if now - at < _LOG_AGAIN}
        if cause in self._logged_at:
            return
        self._logged_at[cause] = now
        log.error("%s", cause)
        if cause in (_BAD_TOKEN, _OTHER_LISTENER):
            await self._chats.tell_owner(cause)


def _address(message: telegram.Message) -> str:
    # A reply in an ordinary group has a thread id too, but it is no topic.
    topic = f":{message.message_thread_id}" if message.is_topic_message else ""
    return f"{message.chat_id}{topic}"


def _describe(error: Exception, token: str) -> str:
    if isinstance(error, errors.InvalidToken):
        return _BAD_TOKEN
    if isinstance(error, errors.Conflict):
        return _OTHER_LISTENER
    cause = str(error) if isinstance(error, errors.TelegramError) else describe_error(error)
    return f"Telegram: {cause.replace(token, '***')[:300].rstrip('.')}."


def _retry_after(error: Exception) -> float | None:
    if not isinstance(error, errors.RetryAfter):
        return None
    wait = error.retry_after
    return wait.total_seconds() if isinstance(wait, timedelta) else wait


@contextmanager
def _kept_out_of_logs(token: str) -> Iterator[None]:
    """Hide the token in the libraries' logs. It is part of every request's URL."""

    def hide(record: logging.LogRecord) -> bool:
        if token in (message := record.getMessage()):
            record.msg, record.args = message.replace(token, "***"), ()
        return True

    loggers = [logging.getLogger(name) for name in _LIBRARY_LOGS]
    for logger in loggers:
        logger.addFilter(hide)
    try:
        yield
    finally:
        for logger in loggers:
            logger.removeFilter(hide)
