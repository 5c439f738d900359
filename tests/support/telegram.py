"""A Bot API server on loopback, as Telegram documents it, for the real client library to call.

It runs on the test's own loop. An update stays until a poll asks from a higher offset, and a
message over 4096 UTF-16 units, or a button with over 64 bytes of data, is refused.
"""

import asyncio
import json
from collections import defaultdict, deque
from itertools import count

from aiohttp import web

TOKEN = "123456:secret-Part_of_the_token"
BOT = {"id": 123456, "is_bot": True, "first_name": "Wakeful", "username": "wakeful_bot"}
ALICE, BOB, STRANGER, GROUP = 11, 12, 99, -1001


def refusal(status, description, **parameters):
    body = {"ok": False, "error_code": status, "description": description}
    return web.json_response(
        body | ({"parameters": parameters} if parameters else {}), status=status
    )


class BotApi:
    """`faults[method]` holds what its next calls get: a response, or None to go through."""

    def __init__(self, clock):
        self.clock = clock
        self.updates, self.sent, self.toasts, self.cleared = [], [], [], []
        self.faults = defaultdict(deque)
        self.calls = defaultdict(int)
        self.poll = None  # the long poll that waits
        self.ids = count(500)
        self._changed = asyncio.Event()

    async def __aenter__(self):
        app = web.Application()
        app.router.add_post("/bot{token}/{method}", self._handle)
        self._runner = web.AppRunner(
            app, access_log=None, handler_cancellation=True, shutdown_timeout=0.01
        )
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0).start()
        self.url = f"http://127.0.0.1:{self._runner.addresses[0][1]}"
        return self

    async def __aexit__(self, *_):
        await self._runner.cleanup()

    # What people do

    def say(self, text, *, user=ALICE, chat=None, topic=None, **fields):
        message = self._message(chat or user, topic) | {"from": _user(user), **fields}
        return self.deliver({"message": message | ({"text": text} if text else {})})

    def press(self, data, *, user=ALICE, chat=None):
        query = {"id": str(next(self.ids)), "from": _user(user), "chat_instance": "1", "data": data}
        return self.deliver({"callback_query": query | {"message": self._message(chat or user)}})

    def deliver(self, update):
        """Queue an update. One that has been delivered before keeps its id."""
        update = {"update_id": next(self.ids)} | update
        self.updates.append(update)
        self.end_poll()
        return update

    def end_poll(self):
        if self.poll and not self.poll.done():
            self.poll.set_result(self.updates[:100])

    def _wake(self):
        self._changed.set()
        self._changed = asyncio.Event()

    def texts(self, chat=ALICE):
        return [each["text"] for each in self.sent if each["chat_id"] == chat]

    async def until(self, holds):
        async with asyncio.timeout(60):
            while not holds():
                await self._changed.wait()

    # The API

    async def _handle(self, request):
        method = request.match_info["method"]
        form = await request.post()
        self.calls[method] += 1
        self._wake()
        if request.match_info["token"] != TOKEN:
            return refusal(401, "Unauthorized")
        fault = self.faults[method].popleft() if self.faults[method] else None
        if fault is not None:
            return fault
        result = await getattr(self, f"_{method}")({k: _value(k, v) for k, v in form.items()})
        self._wake()
        if isinstance(result, web.Response):
            return result
        return web.json_response({"ok": True, "result": result})

    async def _getMe(self, _):
        return BOT

    async def _getUpdates(self, asked):
        self.updates = [
            each for each in self.updates if each["update_id"] >= asked.get("offset", 0)
        ]
        if self.updates or not asked.get("timeout"):
            return self.updates[:100]
        self.poll = asyncio.Future()
        self._wake()
        try:
            return await self.poll
        finally:
            self.poll = None
            self._wake()

    async def _sendMessage(self, sent):
        return self._post(sent, sent["text"], 4096)

    async def _sendDocument(self, sent):
        return self._post(sent, sent["caption"], 1024)

    async def _answerCallbackQuery(self, answer):
        if len(answer["text"]) > 200:
            return refusal(400, "Bad Request: MESSAGE_TOO_LONG")
        self.toasts.append(answer["text"])
        return True

    async def _editMessageReplyMarkup(self, edit):
        self.cleared.append(edit["message_id"])
        return self._message(edit["chat_id"])

    def _post(self, sent, text, longest):
        rows = sent.get("reply_markup", {}).get("inline_keyboard", [])
        buttons = {each["text"]: each["callback_data"] for row in rows for each in row}
        if not text.strip():
            return refusal(400, "Bad Request: message text is empty")
        if len(text.encode("utf-16-le")) > 2 * longest:
            return refusal(400, "Bad Request: message is too long")
        if any(len(data.encode()) > 64 for data in buttons.values()):
            return refusal(400, "Bad Request: BUTTON_DATA_INVALID")
        self.sent.append(sent | {"text": text, "buttons": buttons, "at": self.clock.now()})
        return self._message(sent["chat_id"])

    def _message(self, chat, topic=None):
        place = {"id": chat, "type": "private" if chat > 0 else "supergroup"}
        message = {"message_id": next(self.ids), "date": int(self.clock.now()), "chat": place}
        return message | ({"message_thread_id": topic, "is_topic_message": True} if topic else {})


def _user(id):
    return {"id": id, "is_bot": False, "first_name": f"User {id}"}


def _value(name, value):
    """Form fields are JSON, but for files and plain strings."""
    if isinstance(value, web.FileField):
        with value.file:
            return value.file.read().decode()
    return value if name in ("text", "caption", "parse_mode") else json.loads(value)
