"""Routines as people type them: `5m check the deploy --until it's live`."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from difflib import get_close_matches
from typing import Any

from wakeful.core.durations import read_duration
from wakeful.core.errors import UsageError, suggest
from wakeful.core.options import Option
from wakeful.routines.presets import ROUTINE_OPTIONS
from wakeful.routines.splitting import Split, split_cron, split_interval, split_time
from wakeful.routines.traits import TRAITS

# Every flag is known here, so that one which a slash command cannot take gets a fitting refusal.
_FLAGS = {each.flag: each for each in ROUTINE_OPTIONS.values() if "flag" in each.frontends}
_MAX_FLAGS = 500

# Only double quotes group words: an apostrophe is text.
_TOKEN = re.compile(r'(?:--[a-z-]++=)?"[^"]*+"(?!\S)|\S+')
# Phone keyboards turn two hyphens into a dash.
_FLAG = re.compile(r"(--|—)([A-Za-z][\w-]*+)(=|\Z)")
_WORD = re.compile(r"""(?:"[^"]*+"|'[^']*+'|“[^“”]*+”)(?!\S)|\S+""")
_SPLITTERS: dict[str, tuple[str, Callable[[Sequence[str]], Split]]] = {
    "loop": ("every", split_interval),
    "heartbeat": ("every", split_interval),
    "cron": ("cron", split_cron),
    "at": ("at", split_time),
    "on": ("source", lambda words: (words[0] if words else None, list(words[1:]))),
}


def split_words(
    kind: str, words: Sequence[str], flags: Mapping[str, Any]
) -> tuple[dict[str, str], list[str]]:
    """Return the option that a command's first words give, if any, and the words of its prompt."""
    if kind not in _SPLITTERS:
        return {}, list(words)
    name, split = _SPLITTERS[kind]
    # Once a flag has said when, only a plain interval is still taken, to be refused as a rival.
    is_settled = name == "every" and flags.keys() & {"every", "cron", "pace"}
    has_interval = read_duration(" ".join(words[:1])) or read_duration(" ".join(words[:2]))
    if (name == "every" and flags.get("self_paced")) or (is_settled and not has_interval):
        return {}, list(words)
    value, rest = split(words)
    return ({name: value} if value else {}), rest


def parse_routine(kind: str, text: str) -> dict[str, Any]:
    """Return the options in the text after a command such as `/loop` or `/at`."""
    options, rest = _read_flags(text)
    tokens = list(_WORD.finditer(rest))
    words = [_unquoted(token[0]) for token in tokens]
    is_quoted = len(words) == 1 and re.match(r"\d.*\s", words[0])  # `/loop "3 days left, check"`
    required = TRAITS[kind].required
    is_prompt = required in options or (is_quoted and required is None)
    written, left = ({}, words) if is_prompt else split_words(kind, words, options)
    for name, value in written.items():
        _put(options, name, value)
    if left:
        first = len(words) - len(left)
        is_whole = left[0] == words[first]
        prompt = (
            rest[tokens[first].start() :] if is_whole else left[0] + rest[tokens[first].end() :]
        )
        _put(options, "prompt", _unquoted(prompt) or None)
    return options


def _read_flags(text: str) -> tuple[dict[str, Any], str]:
    """Return the flags as options, and the text around them with its spacing kept."""
    flags: list[
        tuple[Option, int, int]
    ] = []  # each one's option, start, and the start of its value
    tokens = ((token, found) for token in _TOKEN.finditer(text) if (found := _FLAG.match(token[0])))
    for count, (token, found) in enumerate(tokens):
        if count == _MAX_FLAGS:
            raise UsageError(f"There are over {_MAX_FLAGS} flags. Put text in double quotes.")
        if _is_flag(found, in_phrase=bool(flags) and flags[-1][0].type.extent != "word"):
            flags.append((_FLAGS[f"--{found[2]}"], token.start(), token.start() + found.end()))
    starts = [*(start for _, start, _ in flags), len(text)]
    options: dict[str, Any] = {}
    pieces = [text[: starts[0]]]
    for (option, _, after), end in zip(flags, starts[1:], strict=True):
        value, rest = _read_value(option, text[after:end], attached=text[after - 1] == "=")
        _put(options, option.name, value)
        pieces.append(rest)
    return options, " ".join(filter(None, map(str.strip, pieces)))


def _is_flag(found: re.Match[str], *, in_phrase: bool) -> bool:
    flag = f"--{found[2][:60]}"
    if flag in _FLAGS:
        return True
    # A command has flags of its own, but a near miss of one of ours is a slip.
    if found[1] == "--" and (not in_phrase or get_close_matches(flag, _FLAGS, cutoff=0.87)):
        hint = suggest(flag, _FLAGS) or " If it is text, put that text in double quotes."
        raise UsageError(f"Unknown flag {flag}.{hint}")
    return False


def _read_value(option: Option, text: str, *, attached: bool) -> tuple[Any, str]:
    """Return a flag's value from the text up to the next flag, and what is left for the prompt."""
    if "slash" not in option.frontends:
        raise UsageError(f"{option.flag} does not fit a routine that joins this conversation.")
    if not option.metavar:
        if attached:
            raise UsageError(f"{option.flag} takes no value.")
        return not option.default, text
    value, rest = _take_word(text)
    # Quotes end a phrase early, unless it is a command, which may begin with a quoted path.
    extent = option.type.extent
    if extent == "command" or (extent == "phrase" and text.lstrip().startswith(value)):
        value, rest = _unquoted(text), ""
    if not value:
        raise UsageError(f"{option.flag} needs a value.")
    return option.parse(value), rest


def _put(options: dict[str, Any], key: str, value: object) -> None:
    if ROUTINE_OPTIONS[key].type.repeatable:
        options.setdefault(key, []).append(value)
    elif value is not None:
        if key in options:
            raise UsageError(f"{ROUTINE_OPTIONS[key].flag} is given twice.")
        options[key] = value


def _unquoted(text: str) -> str:
    """Return the text without the quotes that habit puts around the whole of it."""
    text = text.strip()
    found = re.fullmatch(r""""([^"]*+)"|'([^']*+)'|“([^”]*+)”""", text)
    return found[found.lastindex or 0] if found else text


def _take_word(text: str) -> tuple[str, str]:
    found = re.match(r"""\s*+((?:"[^"]*+"|'[^']*+')(?!\S)|\S*+)""", text)
    return (_unquoted(found[1]), text[found.end() :].strip()) if found else ("", "")
