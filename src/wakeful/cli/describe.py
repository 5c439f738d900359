"""A routine's settings in words, as creation and `show` print them."""

from __future__ import annotations

from pathlib import Path

from wakeful.cli.output import one_line
from wakeful.cli.server_address import last_address
from wakeful.core.durations import format_duration
from wakeful.routines.option_words import limits_words, reports_words, value_words
from wakeful.routines.resolve import BUDGET_UNITS, TIMING
from wakeful.routines.schedule import grace
from wakeful.routines.times import local_time
from wakeful.runtime.views import Details, routine_info

# The options that the summary's rows already tell, and the PATH, which is too long for a row.
_SUMMARISED = {
    *TIMING,
    *BUDGET_UNITS,
    *("name", "prompt", "say", "until", "until_cmd", "times", "max_ticks", "max_failures"),
    *("shared_budget", "notify", "notify_on", "conversation", "scope"),
    *("agent", "model", "exec", "acp", "judge_model", "allow", "deny", "read_only"),
    *("directory", "path", "virtual_env", "worktree"),
}


def when(instant: float | None, tz: str, now: float) -> str | None:
    """Return an instant in words, such as `Fri 2026-06-05 09:00 CEST, in 2h5m`."""
    if instant is None:
        return None
    distance = format_duration(abs(instant - now), parts=2)
    relative = f"in {distance}" if instant > now else f"{distance} ago"
    return f"{local_time(instant, tz)}, {'now' if abs(instant - now) < 1 else relative}"


def settings_of(
    details: Details, now: float, home: Path, *, brief: bool = False
) -> list[tuple[str, object]]:
    """Return labels and values for `fields`: a summary, and then every other option that is set."""
    routine, spec = details.routine, details.routine.spec
    info, agent = routine_info(routine), spec.agent
    late = format_duration(grace(spec.schedule, routine.due_at or now), parts=2)
    rules = {"allow": agent.allow, "deny": agent.deny, "read-only": agent.read_only}
    shared = spec.shared_budget and f"the shared budget {spec.shared_budget}"
    linked = agent.workspace and agent.workspace.linked
    others = {name: value for name, value in details.options.items() if name not in _SUMMARISED}
    if agent.project_files:  # as is usual, so only its absence is worth a row
        others.pop("project_files", None)
    return [
        ("says" if spec.say else "prompt", one_line(spec.prompt, 200) if brief else spec.prompt),
        ("when", f"{info.schedule} · grace {late}"),
        ("cron", spec.schedule.cron),
        *(_webhook(spec.name, home) if spec.schedule.source == "webhook" else ()),
        ("until", None if info.until == spec.prompt else info.until),
        ("limits", limits_words(spec)),
        ("budgets", ", ".join(filter(None, [*info.budgets, shared]))),
        ("reports", reports_words(spec, otherwise="the log")),
        ("agent", info.agent),
        ("judge", agent.judge_model and agent.judge_model.name),
        ("folder", agent.workspace and agent.workspace.path),
        ("branch", linked and f"{linked.branch}, in a worktree of {linked.repository}"),
        ("conversation", None if spec.conversation == spec.name else spec.conversation),
        ("scope", spec.scope),
        ("parent", spec.parent),
        ("rules", ", ".join(f"{how} {rule}" for how, each in rules.items() for rule in each)),
        *((name.replace("_", " "), _describe(value, brief)) for name, value in others.items()),
    ]


def _webhook(name: str, home: Path) -> list[tuple[str, str]]:
    return [
        ("address", f"{last_address(home)}/hooks/{name} (while `wakeful serve` listens there)"),
        ("secret", f"wakeful show {name} --secret"),
    ]


def _describe(stored: object, brief: bool) -> str:
    if isinstance(stored, list) and stored:
        return ", ".join(_describe(each, brief) for each in stored)
    return one_line(value_words(stored), 200) if brief else value_words(stored)
