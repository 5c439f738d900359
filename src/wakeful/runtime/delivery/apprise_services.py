"""Sending through Apprise, and what Wakeful must know of its services beyond what they declare."""

from __future__ import annotations

import logging
import mimetypes
import re
from collections.abc import Sequence
from contextvars import ContextVar
from typing import Any, NamedTuple

import apprise
from apprise import NotifyFormat
from apprise.attachment.memory import AttachMemory
from apprise.conversion.format import CONVERTERS, html_to_text

from wakeful.runtime.delivery import markup, messages
from wakeful.runtime.delivery.messages import Message
from wakeful.store.attachments import Attachment

_FOR_PROGRAMS = re.compile(r"(json|xml|form|mqtt|syslog|rsyslog|sns)s?://", re.IGNORECASE)
# Apprise returns no status, but its services log the one that they got in this form.
_LOGGED_STATUS = re.compile(r"\berror=([1-5][0-9]{2})\b")
_LOGGED_BODY = re.compile(r"""Response Details:\s*(?:b(['"])(.*)\1|(.*))""", re.DOTALL)
# By Apprise's class names. Some declare plain text, and yet render the Markdown that they get.
_MARKUPS: dict[str, tuple[type[markup.Plain], NotifyFormat]] = {
    **dict.fromkeys(("Discord", "Guilded", "Fluxer"), (markup.Discord, NotifyFormat.MARKDOWN)),
    **dict.fromkeys(("Mattermost", "Zulip"), (markup.Markdown, NotifyFormat.MARKDOWN)),
    "Pushover": (markup.Html, NotifyFormat.HTML),
    "Slack": (markup.Slack, NotifyFormat.MARKDOWN),
    "Workflows": (markup.Teams, NotifyFormat.MARKDOWN),
}
_BY_FORMAT = {
    NotifyFormat.TEXT: markup.Plain,
    NotifyFormat.MARKDOWN: markup.Markdown,
    NotifyFormat.HTML: markup.Html,
}
# A Slack block holds 3,000 characters. A Teams card holds 28 kB, at up to 6 bytes a character.
_LIMITS = {"Slack": 3000, "Workflows": 4000}

# Apprise takes no text part for a mail. It derives one from the HTML, and loses links and tables.
# So its converter gives ours during our own sends, and works as before for any other caller.
_text_part: ContextVar[str | None] = ContextVar("text_part", default=None)
CONVERTERS[NotifyFormat.HTML, NotifyFormat.TEXT] = lambda content: (
    _text_part.get() or html_to_text(content)  # type: ignore[no-untyped-call]
)


class Failure(NamedTuple):
    """What Apprise said of a send that failed."""

    words: str
    statuses: list[int]
    body: str  # of the service's answer


def open_service(address: str) -> Service | None:
    """Return the service at an Apprise URL or a service's own URL, or None if it is neither."""
    is_program = bool(_FOR_PROGRAMS.match(address))
    # Without Apprise's name and logo, which a reader's app would fetch from Apprise's site.
    own = apprise.AppriseAsset(app_id="Wakeful", image_url_mask="", image_url_logo="")
    plugin = apprise.Apprise.instantiate(address, asset=None if is_program else own)
    return None if plugin is None else Service(plugin, is_program=is_program)


class Service:
    def __init__(self, plugin: Any, *, is_program: bool) -> None:
        self._plugin, self._is_program = plugin, is_program
        self._name = type(plugin).__name__.removeprefix("Notify")
        usual = plugin.resolve_format()
        self._is_mail = self._name == "Email" or (
            usual == NotifyFormat.HTML and plugin.title_maxlen > 0 and self._name not in _MARKUPS
        )
        kind, wanted = _MARKUPS.get(self._name, (_BY_FORMAT[usual], usual))
        self._format = plugin.resolve_format(wanted)  # `?format=` in the URL comes first
        is_slack_workflow = self._name == "Slack" and plugin.mode in ("workflow", "trigger")
        if is_program or is_slack_workflow:
            kind, self._format = markup.Plain, NotifyFormat.TEXT
        elif self._format != wanted and self._name in ("Slack", "Pushover"):
            kind = _BY_FORMAT[self._format]  # the others render Markdown whatever is declared
        if kind is markup.Slack:  # Apprise would convert it a second time
            plugin.dialect_convert = lambda body, *_: body
        if kind is markup.Discord:
            # In an embed, Apprise would ping each `@word` of the body, and make fields too long.
            pings = plugin.ping_payload(" ".join(plugin.ping))
            plugin.ping_payload, plugin.fields = lambda *_: pings, False
        self._markup = kind()

    def messages(self, report: dict[str, Any], files: Sequence[Attachment]) -> list[Message]:
        """Return the messages that show the report here, in order."""
        plugin = self._plugin
        if self._is_program:
            return messages.for_program(report, files)
        if self._is_mail:
            return messages.for_mail(report, files, is_html=self._format == NotifyFormat.HTML)
        is_one_message = plugin.overflow_mode == apprise.OverflowMode.TRUNCATE
        has_title = plugin.title_maxlen > 0 and not isinstance(self._markup, markup.Discord)
        for_title = messages.TITLE_ROOM if has_title and plugin.overflow_amalgamate_title else 0
        to = messages.Format(
            markup=self._markup,
            limit=_LIMITS.get(self._name, plugin.body_maxlen) - for_title,
            has_title=has_title,
            takes=self._takes,
            as_sent=lambda body: plugin.dialect_convert(body, self._format),
            max_parts=1 if is_one_message else messages.MAX_PARTS,
        )
        return messages.for_chat(report, files, to)

    def notify(self, message: Message, timeout: float) -> Failure | None:
        """Send one message, and return what went wrong if anything did. It blocks."""
        plugin = self._plugin
        if not self._is_program:
            plugin.overflow_mode = apprise.OverflowMode.UPSTREAM  # it fits already
        if message.files:  # these bound a whole upload
            plugin.socket_connect_timeout = plugin.socket_read_timeout = timeout
        plugin.logger = log = _Log()
        files: Any = [
            AttachMemory(each.data, each.name, _media_type(each))  # type: ignore[no-untyped-call]
            for each in message.files
        ]
        token = _text_part.set(message.text_part)
        try:
            result = apprise.Apprise(plugin).notify(
                title=message.title,
                body=message.body,
                body_format=self._format,
                attach=files or None,
                timeout=timeout,
            )
        finally:
            _text_part.reset(token)
        if result:
            return None
        words = " ".join([*log.warnings, *(entry.message for entry in result.logs())])
        return Failure(words, [int(each) for each in _LOGGED_STATUS.findall(words)], log.body)

    def _takes(self, file: Attachment) -> bool:
        plugin = self._plugin
        if self._name in ("Slack", "Mattermost"):  # their webhooks take no files
            return bool(plugin.mode == "bot")
        if self._name == "Pushover":
            is_image = _media_type(file).startswith("image/")
            return is_image and 0 < len(file.data) <= plugin.attach_max_size_bytes
        return bool(plugin.attachment_support)


class _Log(logging.Logger):
    """Keeps what one service logs, apart from the program's own logging.

    A refusal's body is logged only at the debug level, at which tokens are logged too.
    """

    def __init__(self) -> None:
        super().__init__("apprise", logging.DEBUG)
        self.warnings: list[str] = []
        self.body = ""

    def handle(self, record: logging.LogRecord) -> None:
        if record.levelno >= logging.WARNING:
            self.warnings.append(record.getMessage())
        elif found := _LOGGED_BODY.match(record.getMessage()):
            self.body = found[2] or found[3] or ""


def _media_type(file: Attachment) -> str:
    kind, compression = mimetypes.guess_type(file.name)
    is_bytes = not kind or compression or kind.startswith(("message/", "multipart/"))
    return "application/octet-stream" if is_bytes else str(kind)
