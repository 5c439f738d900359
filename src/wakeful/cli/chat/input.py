"""The line that a person types in: its history and its completions."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from prompt_toolkit.completion import CompleteEvent, Completer, Completion
from prompt_toolkit.document import Document
from prompt_toolkit.history import FileHistory, History, InMemoryHistory

from wakeful.core.errors import describe_error
from wakeful.core.logs import log
from wakeful.models.profiles import EFFORTS
from wakeful.runtime.slash.syntax import COMMANDS, KINDS, SINGLE, VERBS
from wakeful.runtime.views import ConversationStatus

_VERBS = tuple(dict.fromkeys(VERBS.values()))


def open_history(home: Path) -> History:
    """Open the history of typed lines. Only its owner can read it, since people paste secrets."""
    path = home / "chat_history"
    try:
        home.mkdir(mode=0o700, parents=True, exist_ok=True)
        path.touch(mode=0o600)
        os.chmod(path, 0o600)
    except OSError as error:
        log.warning("What you type is not kept for next time: %s", describe_error(error))
        return InMemoryHistory()
    return _History(path)


class _History(FileHistory):
    def store_string(self, string: str) -> None:
        try:
            super().store_string(string)
        except OSError as error:  # a full disk must not cost the message too
            log.warning("That line is not kept for next time: %s", describe_error(error))


class SlashCompleter(Completer):
    def __init__(self, status: Callable[[], ConversationStatus]) -> None:
        self._current = status

    def get_completions(self, document: Document, event: CompleteEvent) -> Iterator[Completion]:
        text = document.text_before_cursor
        if not text.startswith("/"):
            return
        *before, word = text[1:].split(" ")
        # A prompt may follow the command, and a menu that opened by itself would be in its way.
        if before and not event.completion_requested:
            return
        for choice in self._choices(before):
            if choice.startswith(word) and (choice != word or event.completion_requested):
                about = None if before else COMMANDS[choice]
                yield Completion(choice, -len(word), display_meta=about)

    def _choices(self, before: list[str]) -> Iterable[str]:
        status = self._current()
        match before:
            case [] | ["help"]:
                return COMMANDS
            case ["effort"]:
                return (*EFFORTS, "default")
            case ["approve" | "reject"]:
                return (*(each.id for each in status.approvals), "all")
            case ["answer"]:
                return [each.id for each in status.approvals if each.question]
            case ["goal"]:
                return (*_VERBS, "also", "wait")
            case [name] if name in KINDS:
                return _VERBS
            case [name, verb] if name in KINDS and name not in SINGLE and verb in VERBS:
                kind = KINDS[name]
                return (*(r.name for r in status.routines if kind in (None, r.kind)), "all")
        return ()
