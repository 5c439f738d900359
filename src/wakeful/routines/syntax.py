"""Routines as people type them: `5m check the deploy --until it's live`."""

from __future__ import annotations

import re
from collections.abc import Sequence
from difflib import get_close_matches
from typing import Any

from wakeful.core.durations import read_duration
from wakeful.core.errors import UsageError, suggest
from wakeful.core.options import Option
from wakeful.routines.cron import check_cron
from wakeful.routines.presets import ROUTINE_OPTIONS
from wakeful.routines.times import read_clock

# Every flag is known here, so that one which a slash command cannot take gets a fitting refusal.
_FLAGS = {each.flag: each for each in ROUTINE_OPTIONS.values() if "flag" in each.frontends}
_MAX_FLAGS = 500

# Only double quotes group words: an apostrophe is text.
_TOKEN = re.compile(r'(?:--[a-z-]++=)?"[^"]*+"(?!\S)|\S+')
# Phone keyboards turn two hyphens into a dash.
_FLAG = re.compile(r"(--|—)([A-Za-z][\w-]*+)(=|\Z)")
_PART = r"[0-9][0-9.]*+ *+[a-z][a-z0-9.]*+(?!\S)"
_INTERVAL = re.compile(rf"\s*+(?:every\s++)?{_PART}", re.IGNORECASE)
_MORE = re.compile(rf" ++{_PART}", re.IGNORECASE)
_MISTYPED = re.compile(r"[-+]?[0-9.]++(?!st\Z|mb\Z)(?:[a-z]|[smhdw][a-z0-9.]*+)", re.IGNORECASE)
_CRON_FIELD = re.compile(r"(?:[0-9*/,#L-]|mon|tue|wed|thu|fri|sat|sun)++", re.IGNORECASE)


def split_interval(words: Sequence[str]) -> tuple[str | None, list[str]]:
    """Return the interval that the words begin with, if they do, and the words of the prompt."""
    text = " ".join(words)
    end = _interval_end(text, words)
    if not end:
        _refuse_mistyped(words)
        return None, list(words)
    interval = re.sub(r"(?i)^every ", "", " ".join(text[:end].split()))
    if not read_duration(interval):
        raise UsageError(f"The interval {interval!r} must be longer than zero.")
    rest = []
    for word in words:
        if end <= 0:
            rest.append(word)
        elif word[end:].strip():
            rest.append(word[end:].lstrip())
        end -= len(word) + 1
    return interval, rest


def _interval_end(text: str, words: Sequence[str]) -> int:
    first = _INTERVAL.match(text)
    if not first or (size := read_duration(first[0])) is None:
        return 0
    end = first.end()
    # `1h 30m` is one interval, but not where the second part opens a quoted prompt.
    while (more := _MORE.match(text, end)) and 0 < (read_duration(more[0]) or 0) < size:
        if end >= len(words[0]) and not _ends_a_word(more.end(), words):
            break
        end, size = more.end(), min(read_duration(more[0]) or 0, size / 2)
    return 0 if re.match(r"(?i)\s+ago\b", text[end : end + 20]) else end


def _ends_a_word(position: int, words: Sequence[str]) -> bool:
    return any(len(" ".join(words[:count])) == position for count in range(1, 12))


def _refuse_mistyped(words: Sequence[str]) -> None:
    opening = [word.strip().lower() for word in words[:2]] or [""]
    word = opening[-1] if opening[0] == "every" else opening[0].removeprefix("every ")
    if _MISTYPED.fullmatch(word) and not read_duration(word):
        raise UsageError(f"{word[:60]!r} is not an interval. Write it like 30s, 5m, 1h30m or 1d.")


def parse_routine(kind: str, text: str) -> dict[str, Any]:
    """Return the options in the text after `/loop`, `/goal`, `/heartbeat`, `/cron` or `/at`."""
    options, rest = _read_flags(text)
    if kind in ("loop", "heartbeat"):
        interval, rest = _take_interval(rest)
        _put(options, "every", interval)
    elif kind == "cron" and "cron" not in options:
        options["cron"], rest = _take_cron(rest)
    elif kind == "at":
        options["at"], rest = _take_time(rest)
    _put(options, "prompt", _unquoted(rest) or None)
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


def _skip(text: str, count: int) -> str:
    """Return the text after its first words."""
    return "".join(text.split(None, count)[count:])


def _take_interval(text: str) -> tuple[str | None, str]:
    words = text.split(None, 10)
    interval, rest = split_interval(words)
    return interval, _skip(text, len(words) - len(rest))


def _take_cron(text: str) -> tuple[str, str]:
    if text.startswith(("@", '"', "'")):
        return _take_word(text)
    words = text.split(None, 6)[:6]
    five, six = " ".join(words[:5]), " ".join(words)
    if len(words) < 6 or not _CRON_FIELD.fullmatch(words[5]) or words[5] in ("-", "#"):
        return check_cron(five), _skip(text, 5)
    if words[5].isdigit() and _is_cron(five):
        if not _is_cron(six):
            return five, _skip(text, 5)
        raise UsageError(f"{six!r} may be five cron fields or six. Put them in double quotes.")
    return check_cron(six), _skip(text, 6)


def _is_cron(expression: str) -> bool:
    try:
        check_cron(expression)
    except UsageError:
        return False
    return True


def _take_time(text: str) -> tuple[str, str]:
    text = re.sub(r"(?i)^(?:in|at)\s+", "", text)
    if text.lower().startswith("every "):
        raise UsageError("`at` fires once. For something that repeats, use `loop` or `cron`.")
    delay, rest = _take_interval(text)
    if delay:
        return delay, rest
    words = text.split(None, 2)[:2]
    if not words:
        raise UsageError("The time is missing. Write it like 20m, 18:30 or 2030-01-31T18:30.")
    dated = re.fullmatch(r"[0-9]{4}-[0-9-]+ [0-9]{1,2}:\S+", " ".join(words))
    if dated or read_clock(" ".join(words)) is not None:
        return " ".join(words), _skip(text, 2)
    return _take_word(text)
