"""The messages that show a report at one destination. Nothing here sends or reads anything."""

from __future__ import annotations

import shlex
from collections.abc import Callable, Sequence
from itertools import islice
from typing import Any, NamedTuple

from wakeful.core.markdown import fenced
from wakeful.core.splitting import split, utf16_length
from wakeful.core.text import printable
from wakeful.runtime.delivery import mail
from wakeful.runtime.delivery.markup import Plain
from wakeful.store.attachments import Attachment

MAX_PARTS = 10  # more would flood a channel, and hold up the reports that come next
_LONGEST_MAIL = 200_000
_LONGEST_TITLE = 80
_WIDEST_NUMBER = f" ({MAX_PARTS}/{MAX_PARTS})"
TITLE_ROOM = _LONGEST_TITLE + len(_WIDEST_NUMBER)
_WHOLE_TEXT = "report.txt"


class Message(NamedTuple):
    title: str
    body: str
    files: Sequence[Attachment] = ()
    text_part: str | None = None  # of a mail whose body is HTML

    @property
    def file_bytes(self) -> int:
        return sum(len(each.data) for each in self.files)


class Format(NamedTuple):
    """What a chat or push service takes."""

    markup: Plain
    limit: int
    has_title: bool  # a field of its own; otherwise the title is the body's first line
    takes: Callable[[Attachment], bool]
    as_sent: Callable[[str], str]  # what Apprise makes of a body
    max_parts: int = MAX_PARTS


def for_program(report: dict[str, Any], files: Sequence[Attachment]) -> list[Message]:
    """Return one message with the text as it is."""
    return [Message(_title(report), _text(report), files)]


def for_mail(
    report: dict[str, Any], files: Sequence[Attachment], *, is_html: bool
) -> list[Message]:
    source, is_markdown = _source(report)
    footer = [_origin(report), *_how_to_ask(report)]
    if len(source) > _LONGEST_MAIL:
        source = next(split(source, _LONGEST_MAIL))
        files, footer = [*files, _whole_text(report)], ["The whole text is attached.", *footer]
    if report.get("kind") in ("approval", "question"):
        subject = _title(report)
    else:
        subject = mail.subject(_name(report), source, is_markdown=is_markdown)
    text = mail.MailText().render(source, is_markdown=is_markdown) + "\n\n-- \n" + "\n".join(footer)
    if not is_html:
        return [Message(subject, text, files)]
    body = mail.MailHtml().render(source, is_markdown=is_markdown)
    return [Message(subject, mail.page(body, footer), files, text)]


def for_chat(report: dict[str, Any], files: Sequence[Attachment], to: Format) -> list[Message]:
    """Return the text in numbered parts that fit, and then a message for each file."""
    source, is_markdown = _source(report)
    markup, title = to.markup, _title(report)[:_LONGEST_TITLE]
    attached = [each for each in files if to.takes(each)]
    footer = _how_to_ask(report)
    if left_out := [each.name for each in files if each not in attached]:
        footer.insert(0, f"Not attached, since this service cannot take it: {', '.join(left_out)}")

    def message(part: str, number: str = "", notes: Sequence[str] = ()) -> Message:
        blocks = [markup.render(part, is_markdown=is_markdown)] if part else []
        blocks += [markup.render(note, is_markdown=False) for note in notes]
        if to.has_title:
            return Message(markup.without_broadcasts(title + number), markup.blocks(blocks))
        first = markup.paragraph(markup.styled("strong", markup.text(title + number)))
        return Message("", markup.blocks([markup.without_broadcasts(first), *blocks]))

    def size(part: str, notes: Sequence[str] = ()) -> int:
        return utf16_length(to.as_sent(message(part, _WIDEST_NUMBER, notes).body))

    # Where the limit is as short as an SMS, a long title must still leave room for the text.
    limit = max(to.limit, size("") + 40)
    parts = list(islice(split(source, limit, size=size, is_markdown=is_markdown), to.max_parts + 1))
    if len(parts) > to.max_parts:
        parts = parts[: max(to.max_parts - 1, 1)]
        if to.takes(whole := _whole_text(report)):
            attached.insert(0, whole)
            footer.insert(0, "The rest is left out here. The whole text is attached.")
        else:
            command = shlex.join(filter(None, ["wakeful", "reports", report.get("routine")]))
            footer.insert(0, f"The rest is left out. To read it: {command}")
    if size(parts[-1], footer) > limit:
        if footer == _how_to_ask(report) or to.max_parts == 1:  # not worth a message of its own
            footer = []
        else:
            footer = [next(split(footer[0], limit, size=lambda note: size("", [note])))]
            parts.append("")
    numbers = [f" ({n}/{len(parts)})" * (len(parts) > 1) for n in range(1, len(parts) + 1)]
    return [
        *map(message, parts[:-1], numbers),
        message(parts[-1], numbers[-1], footer),
        *(Message("", "", [each]) for each in attached),
    ]


def _source(report: dict[str, Any]) -> tuple[str, bool]:
    """Return the text, and whether it is Markdown. What is to be approved is shown exactly."""
    if report.get("kind") == "approval":
        return fenced(_text(report)), True
    return _text(report), report.get("kind") != "notice"


def _text(report: dict[str, Any]) -> str:
    text = printable(str(report.get("text") or ""))
    return text if text.strip() else f"No text. Outcome: {report.get('outcome') or 'unknown'}."


def _whole_text(report: dict[str, Any]) -> Attachment:
    return Attachment(_WHOLE_TEXT, _text(report).encode())


def _name(report: dict[str, Any]) -> str:
    name = report.get("routine") or report.get("conversation") or "report"
    return " ".join(printable(name).split())


def _title(report: dict[str, Any]) -> str:
    if report.get("kind") == "question":  # its reader may never have heard of Wakeful
        return "A question for you"
    ending = {"approval": " needs approval", "notice": ": notice"}.get(report.get("kind", ""), "")
    return f"Wakeful: {_name(report)}{ending}"


def _origin(report: dict[str, Any]) -> str:
    tick = f", tick {report['tick']}" if report.get("tick") else ""
    return f"Sent by Wakeful for {_name(report)}{tick}."


def _how_to_ask(report: dict[str, Any]) -> list[str]:
    return [printable(f"To ask: {report['how_to_ask']}")] if report.get("how_to_ask") else []
