"""All that differs between the presets, as one table. Code asks for a trait, not for a kind."""

from __future__ import annotations

from typing import Literal

from msgspec import Struct

Kind = Literal["loop", "goal", "heartbeat", "cron", "at", "on", "follow_up", "job"]
NotifyOn = Literal["always", "change", "end", "failure"]


class Traits(Struct, frozen=True, kw_only=True):
    noun: str
    summary: str = ""

    # Who makes it
    made_by: Literal["person", "agent", "program"] = "person"
    required: str | None = None  # the option that it cannot do without
    one_per_conversation: bool = False  # a slash command that creates one stops the last

    # Defaults
    prompt: str | None = None
    every: float | None = None
    max_ticks: int = 0
    max_failures: int = 0
    allow_actions: bool = True
    notify_on: NotifyOn = "always"

    # When it runs
    runs_once: bool = False
    starts_at_once: bool = False
    can_miss: bool = False  # a slot past its grace is dropped, where others run late

    # How it ends
    pursues_goal: bool = False  # its prompt is its condition, and it works turn after turn
    agent_may_end: bool = False  # with LOOP_COMPLETE

    # What its model and its person see
    starts_empty: bool = False  # each tick has an empty context, and its last reports
    forgets_quiet_ticks: bool = False
    shown_live: bool = False  # a chat streams its ticks, where others only report


TRAITS: dict[str, Traits] = {
    "loop": Traits(
        noun="loop",
        summary="Runs now, then again and again until it is finished (watch a deploy).",
        one_per_conversation=True,
        max_ticks=100,
        max_failures=3,
        notify_on="change",
        starts_at_once=True,
        agent_may_end=True,
        shown_live=True,
    ),
    "goal": Traits(
        noun="goal",
        summary="Works turn after turn, without pauses, until what the prompt asks for is done.",
        required="prompt",
        one_per_conversation=True,
        max_ticks=20,
        max_failures=3,
        notify_on="end",
        starts_at_once=True,
        pursues_goal=True,
        shown_live=True,
    ),
    "heartbeat": Traits(
        noun="heartbeat",
        summary="Looks around regularly, only reading, and reports only what needs attention.",
        one_per_conversation=True,
        prompt="Check on what you look after, and tell me only what needs my attention.",
        every=1800.0,
        allow_actions=False,
        notify_on="change",
        can_miss=True,
        forgets_quiet_ticks=True,
    ),
    "cron": Traits(
        noun="cron job",
        summary="Runs at the times in `cron` (a morning brief).",
        required="cron",
        can_miss=True,
        starts_empty=True,
    ),
    "at": Traits(
        noun="reminder", summary="Runs once, at `at` (a reminder).", required="at", runs_once=True
    ),
    "on": Traits(
        noun="trigger",
        summary="Has no clock, and runs when something comes from `source` (triage a new issue).",
        required="source",
        max_failures=10,
        starts_at_once=True,
        starts_empty=True,
    ),
    "follow_up": Traits(noun="follow-up", made_by="agent", runs_once=True),
    "job": Traits(noun="job", made_by="program", runs_once=True),
}

# The kinds that a person can create, in any frontend.
KINDS = tuple(kind for kind, traits in TRAITS.items() if traits.made_by == "person")
