"""Telling the time from the prompt, in words such as `every day at 9am write my brief`.

Each word is one argument of a command line, so a word that holds a space was typed in quotes.
Words that may be a time are understood or refused. They never silently become the prompt.
"""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from difflib import get_close_matches
from itertools import accumulate, islice
from typing import Any
from zoneinfo import available_timezones

from wakeful.core.durations import read_duration
from wakeful.core.errors import UsageError
from wakeful.routines.cron import is_cron, is_cron_field, looks_like_cron, split_zone
from wakeful.routines.phrases import (
    ADVERB,
    DAY,
    END,
    MONTH,
    STATES,
    THROUGH,
    WEEKDAY,
    WEEKDAYS,
    Phrase,
    is_instruction,
    pattern,
    scan,
    scan_whole,
)
from wakeful.routines.traits import TRAITS

Split = tuple[str | None, list[str]]  # the time as it was typed, and the words of the prompt

_REACH = 60  # the most words that are looked at
_MOST_ANCHORS = 300  # words such as `every` that are looked at in one prompt
_IS_TEXT = "If it is part of the prompt, add --self-paced (self_paced)."
_QUOTE = "If it begins the prompt, put the prompt in quotes."
_UNIT = "(?:second|minute|hour|day|week|month|year)"
_COUNT = r"(?:\d+|one|two|three|four|five|ten)"
_MISTYPED = r"[-+]?[0-9.]++(?!st\b|mb\b)(?:[a-z]|[smhdw][a-z0-9.]*+)"
# Schedules that people type, and that have no one meaning or no cron expression.
_UNSUPPORTED = (
    rf"(?:every (?:(?:few|several|couple(?: of)?) {_UNIT}s|(?:other|second|third|\d\w\w) {WEEKDAY}"
    rf"|{_COUNT}(?:{THROUGH}| or ){_COUNT} ?(?:{_UNIT}s?|(?:sec|min|hr)s?|[smhd])"
    r"|(?:\d+|two|three|six|other) (?:month|year)s?|fortnight|quarter|so often|now and then)"
    rf"|(?:twice|(?:\d+|two|three|four) times) (?:(?:an?|per|every) {_UNIT}|{ADVERB})"
    rf"|bi-?weekly|fortnightly){END}"
)
_ANCHOR = rf"\b(?:every|everyday|each|once|twice|\w+ times|{ADVERB}|week(?:day|end)s|{WEEKDAY}s)\b"
_NEW_CLAUSE = (
    r" ?(?:[,:;.!?)]|\Z)| (?:and|then|to|for|if|so|until|unless|whether|that|please|at|from)\b"
    rf"(?! {ADVERB})"
)
_ZONE = (
    r"(?:[ecmp][sd]t|[ce]es?t|bst|ist|jst|msk|ae[sd]t|(?-i:[ECMP]T)|(?:utc|gmt)?[+-]\d[\d:]*"
    rf"|pacific|eastern|(?:central|mountain|uk) time){END}"
)
_NUMBERED = rf"(?:\d[\d:.]*(?: ?[ap]m)?|noon|midnight|today|tomorrow|{WEEKDAY})"
_LAST_DAY = rf"(?:tomorrow|on {WEEKDAY})(?: morning| afternoon| evening)?"
_LAST_CLOCK = r"at (?:\d\d?(?:[:.]\d\d)?(?: ?[ap]m)?|noon|midnight)"
# What may come after a phrase and change its meaning, and what to write instead.
_QUALIFIERS = {
    rf"(?:from|between) {_NUMBERED}(?: (?:to|and|until|till) | ?- ?){_NUMBERED}|(?:to |- ?)\d\S*"
    r"|\d[\d:]*(?:[ap]m)?-\d\d?(?::\d\d|[ap]m)|(?:during|in) (?:business|work|working|office) hours"
    "|during the (?:day|night)|overnight": "For hours of the day, give --active 09:00-17:00.",
    rf"(?:until|till) {_NUMBERED}|for (?:the next )?(?:\d+|an?|one|two|three) ?(?:{_UNIT}s?|[mhd])"
    r"|\d+ times": "To end it, give --times or --until.",
    rf"(?:except|excluding|but not|starting|beginning)(?: on| at| from| in)? (?:{_NUMBERED}s?"
    r"|week(?:end|day)s?|next)|(?:next|this|last) (?:week|weekend|month|year)|yesterday"
    rf"|at \d+[:.]\S+|at :\d+|at \d+ ?[ap]m|in (?:\d+|an?|one|two|three|four|five) {_UNIT}s?"
    "|past|(?:or|and) a half": "Name the days and the time of day themselves.",
}


def split_interval(words: Sequence[str]) -> Split:
    """Split off the schedule that a loop's or a heartbeat's words begin with, if they do."""
    opening = " ".join(words[:_REACH]).lstrip()
    if looks_like_cron(opening) and re.search(r"[*@]", opening[:30]):
        return split_cron(words)
    _refuse_unsupported(opening, _IS_TEXT)
    phrase, rest, is_marked = _leading(words)
    if not phrase.parts:
        _refuse_mistyped(words)
    if not phrase.parts or not (is_marked or _is_schedule(phrase, words, rest)):
        return None, list(words)
    if not phrase.repeats and not _is_bare_interval(phrase):
        if is_marked and not re.search(r"\d|noon|midnight|hour|minute", phrase.text):
            return None, list(words)  # `today, ...`
        raise phrase.refusal(f"is one time, which is what `at` is for. {_IS_TEXT}")
    if phrase.seconds == 0:
        raise UsageError(f"The interval {phrase.text!r} must be longer than zero.")
    _refuse_qualifier(phrase, words, rest)
    if "clock" not in phrase.parts and (phrase.seconds or 0) >= DAY:
        _refuse_ending(phrase.text, rest, _LAST_CLOCK, "time")
    text = " ".join(phrase.text.split())
    return (re.sub("(?i)^every ", "", text) if read_duration(text) else text), rest


def split_cron(words: Sequence[str]) -> Split:
    """Split off the cron expression or the phrase that a cron job's words begin with."""
    if not words:
        raise UsageError("The schedule is missing. Write it like 'weekdays at 8' or '0 8 * * *'.")
    opening = " ".join(words[:_REACH]).lstrip()
    if not looks_like_cron(opening):
        _refuse_unsupported(opening, "")
        return _split_phrase(words)
    if len(words[0].split()) > 1 or words[0].startswith("@"):
        return words[0], list(words[1:])
    if split_zone(opening)[0]:
        expression, rest = split_cron(words[1:])
        return f"{words[0]} {expression}", rest
    five, six = " ".join(words[:5]), " ".join(words[:6])
    if len(words) < 6 or not is_cron_field(words[5]) or (words[5].isdigit() and not is_cron(six)):
        return five, list(words[5:])
    if words[5].isalpha() and len(words[5]) > 3 and is_cron(five) and not is_cron(six):
        return five, list(words[5:])
    if (words[5].isdigit() or words[5].lower().endswith("day")) and is_cron(five):
        raise UsageError(f"{six!r} may be five cron fields or six. Put them in double quotes.")
    return six, list(words[6:])


def split_time(words: Sequence[str]) -> Split:
    """Split off the time that a reminder's words begin with."""
    if not words:
        raise UsageError("The time is missing. Write it like 20m, 18:30 or 'tomorrow 9am'.")
    when, rest = _split_phrase(words)
    phrase = scan(when or "")
    if phrase.parts.keys() <= {"clock", "zone", "part"}:
        _refuse_ending(when or "", rest, _LAST_DAY, "day")
    return re.sub(r"(?i)^in\s+(?=\d)", "", when or "") if len(phrase.parts) == 1 else when, rest


def _schedule_in(prompt: str) -> str | None:
    """Return words of the prompt that say how often to run it, as in `check it every 5m`."""
    for anchor in islice(pattern(_ANCHOR).finditer(prompt), _MOST_ANCHORS):
        before = prompt[max(anchor.start() - 10, 0) : anchor.start()]
        text = prompt[anchor.start() : anchor.start() + 300]
        if unsupported := pattern(_UNSUPPORTED).match(text):
            return unsupported[0]
        phrase = scan(text)
        rest = text[len(phrase.text) :]
        if not phrase.repeats or pattern(r" of\b").match(rest):
            continue
        if re.search(r"\d", phrase.text) or "clock" in phrase.parts:
            return phrase.text
        if not before.strip() and is_instruction(rest):
            return phrase.text
        is_object = pattern(r"\b(?:the|an?|my|our|is|of|for|in|about|and|or) \Z").search(before)
        # `each day` and `weekends` are often nouns.
        is_plain = pattern(r"each(?! (?:morning|afternoon|evening|night))|\w+s\b").match(text)
        if not (is_object or is_plain) and pattern(_NEW_CLAUSE).match(rest):
            return phrase.text
    return None


def swallowed_schedule(kind: str, options: Mapping[str, Any]) -> str | None:
    """Return a complaint if a routine has no schedule, and its prompt seems to hold one."""
    prompt, traits = options.get("prompt", ""), TRAITS[kind]
    if traits.required or traits.runs_once or prompt.startswith("/"):
        return None
    if any(options.get(name) for name in ("every", "cron", "pace", "self_paced")):
        return None
    return (words := _schedule_in(prompt)) and (
        f"The prompt says {words!r}, but no schedule is given. If that is the schedule, put it "
        f'before the prompt, or give --every "{words}" (every). {_IS_TEXT}'
    )


def _split_phrase(words: Sequence[str]) -> Split:
    """Split off a phrase that must be there. If none is, the first word is refused later."""
    phrase, rest, _ = _leading(words)
    if not phrase.parts or (len(words) > 1 and len(rest) == len(words)):
        return words[0], list(words[1:])
    _refuse_qualifier(phrase, words, rest)
    return " ".join(phrase.text.split()), rest


def _leading(words: Sequence[str]) -> tuple[Phrase, list[str], bool]:
    """Return the first phrase, the other words, and whether quotes or punctuation set it apart."""
    words = [words[0].lstrip(), *words[1:]] if words else []
    first = words[:_REACH]
    ends = [end - 1 for end in accumulate(len(word) + 1 for word in first)]
    phrase = scan(" ".join(first))
    if not phrase.parts:
        return phrase, words, False
    index = next(number for number, end in enumerate(ends) if end >= len(phrase.text))
    tail = words[index][len(words[index]) - (ends[index] - len(phrase.text)) :]
    left = tail.lstrip(",:;.!?").strip()
    if left and index:  # a phrase does not run on into a quoted prompt
        phrase, rest, _ = _leading(words[:index])
        return phrase, [*rest, *words[index:]], not rest
    rest = [left, *words[1:]] if left else words[index + 1 :]
    is_quoted = not left and any(len(word.split()) > 1 for word in words[index : index + 2])
    return phrase, rest, is_quoted or tail[:1] in (",", ":", ";")


def _is_bare_interval(phrase: Phrase) -> bool:
    return read_duration(phrase.get("delay")) is not None


def _is_schedule(phrase: Phrase, words: Sequence[str], rest: list[str]) -> bool:
    """Return whether an opening phrase is the schedule. Raises UsageError if that is unclear."""
    after = " ".join(rest[:_REACH])
    if pattern(r"of\b").match(after):
        return False
    if "clock" in phrase.parts:
        return len(phrase.parts) > 1 or not pattern(r"at \d+").fullmatch(phrase.text)
    if re.search(r"\d", phrase.text):
        return bool(phrase.repeats or "delay" in phrase.parts)
    if is_instruction(after):
        return phrase.repeats or ("delay" in phrase.parts and phrase.get("delay") != "now")
    is_subject = pattern(rf"(?:(?!if\b|whether\b|that\b)\S+ ){{1,3}}{STATES}").match(after)
    is_adjective = len(words[0].split()) > 1 and not pattern(r"(?:every|each|once)\b").match(
        phrase.text
    )
    if not phrase.repeats or is_subject or is_adjective:
        return False
    _refuse_qualifier(phrase, words, rest)
    raise phrase.refusal(
        f'may be the schedule or part of the prompt. If it is the schedule, write "{phrase.text}" '
        f'"{after[:40]}", each in quotes. {_IS_TEXT}'
    )


def _refuse_mistyped(words: Sequence[str]) -> None:
    opening = " ".join(words[:3]).strip()
    alone = pattern(_MISTYPED).fullmatch("".join(words[:1]).strip())
    if slip := alone or pattern(rf"every (?:{_MISTYPED}|\d+(?: \S+)?)(?!\S)").match(opening):
        raise UsageError(f"{slip[0][:60]!r} is not an interval. Write it like 30s, 5m or 1h30m.")


def _refuse_unsupported(opening: str, advice: str) -> None:
    if found := pattern(_UNSUPPORTED).match(opening):
        raise UsageError(
            f"{found[0]!r} is not a schedule that can be kept. Give an interval such as 12h, "
            f"or times such as 'every day at 9am and 5pm'. {advice}".strip()
        )


def _refuse_qualifier(phrase: Phrase, words: Sequence[str], rest: list[str]) -> None:
    """Raise a UsageError if the words after the phrase seem to say more about the time."""
    if not rest or (len(rest) < len(words) and len(rest[0].split()) > 1):
        return
    after = " ".join(rest[:_REACH])
    for source, advice in _QUALIFIERS.items():
        if found := pattern(f"(?:{source}){END}").match(after):
            raise phrase.refusal(f"cannot go on with {found[0]!r}. {advice} {_QUOTE}")
    if not {"clock", "iso"} & phrase.parts.keys() and (phrase.seconds or 0) < DAY:
        return
    if zone := _zone_at(after):
        raise UsageError(f"{zone!r} is not a zone's name. Give one such as --tz America/New_York.")
    if "clock" in phrase.parts and (more := _more_time_at(after, phrase)):
        raise phrase.refusal(f"cannot go on with {more!r}. {_QUOTE}")


def _refuse_ending(when: str, rest: list[str], source: str, what: str) -> None:
    """Raise a UsageError if an unquoted prompt ends with the day or time that `when` lacks."""
    ending = " ".join(rest[-4:]) if len(rest) > 1 and " " not in rest[-1] else ""
    last = rf"(?:^|(?<!for)(?<!about)(?<!of)(?<!by)(?<!until)(?<!is) )({source})\Z"
    if found := pattern(last).search(ending):
        meant = f"{when} {found[1]}"
        raise UsageError(
            f"The prompt ends with {found[1]!r}. If that is the {what}, begin with {meant!r}. "
            "Otherwise put the prompt in quotes."
        )


def _zone_at(text: str) -> str | None:
    if found := pattern(_ZONE).match(text):
        return found[0]
    if found := pattern(rf"(\w+(?: \w+)?) time{END}").match(text):
        city = "/" + found[1].lower().replace(" ", "_")
        if any(zone.lower().endswith(city) for zone in available_timezones()):
            return found[0]
    return None


def _more_time_at(text: str, phrase: Phrase) -> str | None:
    """Return a second day, a mistyped day, or minutes that follow a bare hour."""
    second = rf"(?:and|or|then) (?:on |at |every )?(?:{_NUMBERED}s?|week(?:end|day)s)"
    if found := pattern(rf"(?:{second}|in {MONTH}|the \d\d?(?:st|nd|rd|th)){END}").match(text):
        return found[0]
    word = text.split()[0].rstrip(",:.") if text.strip() else ""
    if scan_whole(word) and not pattern(rf"{ADVERB}|sun|now|\d+\w").fullmatch(word):
        return word
    if re.fullmatch(r"[0-5]\d(?:[ap]m)?", word) and re.fullmatch(r"at \d+", phrase.get("clock")):
        return word
    days = [name.lower() for name in (*WEEKDAYS, "tomorrow", "tonight", "weekdays")]
    return word if word.isalpha() and get_close_matches(word[:20].lower(), days, 1, 0.8) else None
