"""Which slash commands there are, and how their text is read."""

from __future__ import annotations

import re
from collections.abc import Collection
from difflib import get_close_matches
from typing import NamedTuple

from wakeful.core.durations import read_duration
from wakeful.core.errors import UsageError
from wakeful.routines.traits import KINDS as CREATING
from wakeful.routines.traits import TRAITS

COMMANDS = {
    "help": "List the commands, or explain one",
    "status": "Show the model, context, cost, routines, and what needs you",
    "model": "Show or switch the model",
    "effort": "Show or set the reasoning effort",
    "cancel": "End the running turn, and drop the messages that wait",
    "clear": "Start again with an empty context",
    "compact": "Summarise the older messages now",
    "loop": "Run a prompt again and again",
    "goal": "Work turn after turn until a goal is reached",
    "heartbeat": "Look around now and then, and speak up only if needed",
    "cron": "Run a prompt at set times",
    "at": "Run a prompt once, later",
    "on": "Run a prompt when a webhook comes, a routine reports or a process exits",
    "routines": "List, pause, resume or stop this conversation's routines",
    "followups": "List or cancel the follow-ups that the agent has booked",
    "reports": "Show this conversation's newest reports, or search them",
    "alerts": "List this conversation's open alerts",
    "ack": "Stop the reminders of an alert",
    "snooze": "Put off the next reminder of an alert",
    "approve": "Let a waiting call run",
    "reject": "Refuse a waiting call",
    "answer": "Answer the agent's question",
}
OWNERS_ONLY = ("model", "effort")

CANCELLED = "Cancelled."
SINGLE = tuple(kind for kind in CREATING if TRAITS[kind].one_per_conversation)
# The kind of routine that each command is about. None is every kind.
KINDS = {**{kind: kind for kind in CREATING}, "followups": "follow_up", "routines": None}
VERBS = {
    **{verb: verb for verb in ("status", "pause", "resume", "stop", "help")},
    "list": "status",
    "clear": "stop",
    "cancel": "stop",
}

_ONE = "status | pause [--for DURATION] | resume | stop"
_SEVERAL = "list | pause NAME [--for DURATION] | resume NAME | stop NAME | stop all"
_USAGE = {
    "help": ["/help [COMMAND]"],
    "model": ["/model [NAME | default]", "/model openai"],
    "effort": ["/effort [none | minimal | low | medium | high | xhigh | max | default]"],
    "loop": [
        "/loop [INTERVAL] PROMPT [--times N] [--until CONDITION]",
        "/loop 5m check the deploy --until it is live",
        f"/loop {_ONE}",
        "With no interval it paces itself. A new loop replaces the last one.",
    ],
    "goal": [
        "/goal TEXT",
        "/goal TEXT --max-ticks N",
        "/goal also CRITERION",
        "/goal wait DURATION",
        "/goal wait pid PID",
        f"/goal {_ONE}",
        "A new goal replaces the last one.",
    ],
    "heartbeat": [
        "/heartbeat [INTERVAL] [PROMPT] [--active HH:MM-HH:MM]",
        "/heartbeat 30m is the disk filling up?",
        f"/heartbeat {_ONE}",
        "It only reads. A new heartbeat replaces the last one.",
    ],
    "cron": [
        "/cron EXPRESSION PROMPT [--tz ZONE]",
        "/cron 0 7 * * Mon-Fri write my morning brief",
        "/cron weekdays at 7 write my morning brief",
        f"/cron {_SEVERAL}",
    ],
    "at": [
        "/at WHEN PROMPT",
        "/at 20m --say the tea is ready",
        "/at tomorrow 9am check the backup",
        f"/at {_SEVERAL}",
    ],
    "on": [
        "/on webhook PROMPT",
        "/on routine:NAME PROMPT",
        "/on pid:PID PROMPT",
        f"/on {_SEVERAL}",
    ],
    "routines": [f"/routines {_SEVERAL}"],
    "followups": ["/followups list | cancel NAME | cancel all"],
    "reports": ["/reports [TEXT]"],
    "ack": ["/ack [NAME | KEY | all]", "You still hear if it gets worse or clears."],
    "snooze": ["/snooze [NAME | KEY | all] DURATION", "/snooze 4h"],
    "approve": ["/approve [ID | all]", "/approve [ID] --always", "/approve ID ARGUMENTS_AS_JSON"],
    "reject": ["/reject [ID | all] [REASON]"],
    "answer": ["/answer [ID] TEXT", "While one question waits, any message answers it."],
}

_NOT_FOR_GUESTS = re.compile("--max-ticks|--say|pid.PID|ARGUMENTS_AS_JSON")

# Telegram groups write a command as /name@bot.
_COMMAND = re.compile(r"\s*+/([A-Za-z]{1,30})(?:@\w++)?(?:\s++(.*))?", re.DOTALL)
_WAIT_FOR_PID = re.compile(r"(?:pid\s++)?([0-9]{1,9})", re.IGNORECASE)
# Phones turn two hyphens into a dash.
_PAUSE_FOR = re.compile(r"(?:(\S++)\s++)??(--for|\u2014for|for)(?:[\s=]++|$)(.*)", re.DOTALL)
_SLIP = 0.75  # how like a known word another must be to count as mistyped


class Command(NamedTuple):
    name: str
    text: str


class Order(NamedTuple):
    """What a command about routines asks for."""

    verb: str  # create, also, wait, wait_pid, or a value of VERBS
    text: str = ""
    duration: str | None = None  # of a pause


def read_command(text: str) -> Command | None:
    """Return the command that the text is, if it is a known one."""
    found = _COMMAND.fullmatch(text)
    if not found or found[1].lower() not in COMMANDS:
        return None
    return Command(found[1].lower(), (found[2] or "").strip())


def refuse_unknown(text: str) -> None:
    """Raise for a mistyped command such as `/lop 5m look`. `/tmp is full` passes as a message."""
    if not (found := _COMMAND.fullmatch(text)):
        return
    if near := get_close_matches(found[1].lower(), COMMANDS, n=1, cutoff=_SLIP):
        raise UsageError(f"There is no command /{found[1]}. Did you mean /{near[0]}?")
    if not found[2]:
        raise UsageError(f"There is no command /{found[1]}. /help lists them.")


def read_order(command: Command, names: Collection[str]) -> Order:
    """Parse a command about routines. `stop NAME` steers only if NAME is among `names`."""
    first, rest = first_word(command.text)
    word = first.lower() or "status"
    if word == "pause" and (timed := _timed_pause(command, rest, names)):
        return timed
    may_be_a_prompt = command.name in SINGLE and rest not in ("", "all") and rest not in names
    if word in VERBS and not may_be_a_prompt:
        return Order(VERBS[word], rest)
    if command.name == "goal" and (order := _goal_order(word, rest)):
        return order
    if command.name not in CREATING:
        raise UsageError(f"/{command.name} cannot {first[:60]!r}. Write {_USAGE[command.name][0]}")
    if not rest and word.isalpha() and (near := get_close_matches(word[:30], VERBS, 1, _SLIP)):
        raise UsageError(
            f"Did you mean /{command.name} {near[0]}? If {first} is the prompt, put it in quotes."
        )
    return Order("create", command.text)


def _timed_pause(command: Command, rest: str, names: Collection[str]) -> Order | None:
    """Return the order for `pause [NAME] --for 2h`, or for `pause [NAME] for 2h`."""
    if not (found := _PAUSE_FOR.fullmatch(rest)):
        return None
    name, flag, duration = found[1] or "", found[2], found[3].strip("\"'")
    if flag != "for":
        return Order("pause", name, duration)
    is_target = command.name not in SINGLE or name in ("", "all") or name in names
    is_timed = is_target and read_duration(duration) is not None
    return Order("pause", name, duration) if is_timed else None


def _goal_order(word: str, rest: str) -> Order | None:
    if word == "also":
        return Order("also", rest)
    if word != "wait":
        return None
    if not rest:
        raise UsageError("Say what to wait for: /goal wait 15m, or /goal wait pid 4711.")
    if found := _WAIT_FOR_PID.fullmatch(rest):
        if not rest.lower().startswith("pid"):
            raise UsageError(f"Write /goal wait {rest}m for minutes, or /goal wait pid {rest}.")
        return Order("wait_pid", found[1])
    delay = rest.lower().removeprefix("for ")
    return None if read_duration(delay) is None else Order("wait", delay)


def first_word(text: str) -> tuple[str, str]:
    first, rest = [*text.split(None, 1), "", ""][:2]
    return first, rest


def help_text(topic: str = "", *, guest: bool = False) -> str:
    offered = {name: text for name, text in COMMANDS.items() if not (guest and name in OWNERS_ONLY)}
    if not (name := topic.lower().removeprefix("/")):
        return "\n".join(f"/{name:<10} {text}" for name, text in offered.items())
    if name not in offered:
        raise UsageError(f"There is no command /{name[:60]}. /help lists them.")
    usage = _USAGE.get(name, [f"/{name}"])
    usable = (line for line in usage if not (guest and _NOT_FOR_GUESTS.search(line)))
    return "\n".join([f"{offered[name]}.", *usable])
