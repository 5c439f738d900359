"""`loop`, `goal`, `heartbeat`, `cron`, `at` and `on`: six ways to write down the one routine."""

from __future__ import annotations

import asyncio
import sys
from typing import Annotated, Any

from typer import Argument

from wakeful.agents.configure import require_keys
from wakeful.cli.approval_prompt import can_ask
from wakeful.cli.commands.rehearse import show_rehearsal
from wakeful.cli.echo import echo, warn_of_detaching, warn_of_unheard_asks
from wakeful.cli.flag_groups import AGENT, REHEARSAL, ROUTINE
from wakeful.cli.foreground import in_foreground
from wakeful.cli.inputs import read_prompt
from wakeful.cli.options import FlagGroup, Flags, flag
from wakeful.cli.output import FINISHED, is_terminal, note, open_runtime, show, warn_if_no_worker
from wakeful.core.errors import UsageError
from wakeful.routines.presets import check_options
from wakeful.routines.state import Routine
from wakeful.routines.syntax import split_words
from wakeful.runtime.runtime import Runtime
from wakeful.runtime.views import Details, Draft

_HOW = FlagGroup(
    flag("--detach", "Only store it, for `wakeful worker` to run."),
    flag("--dry-run", "Only rehearse it: show when it would fire, and store nothing."),
)

AllFlags = Annotated[Flags, _HOW, AGENT, ROUTINE, REHEARSAL]
Prompt = Annotated[list[str] | None, Argument(metavar="PROMPT")]


def loop(
    flags: AllFlags,
    words: Annotated[list[str] | None, Argument(metavar="[INTERVAL] PROMPT")] = None,
) -> int:
    """Run a prompt now, and again an interval after each tick, until it is finished.

    With no interval it paces itself: sooner while the replies change, later while they do not.

    \b
    wakeful loop 5m "check the deploy in status.txt" --until "it is live"
    wakeful loop every day at 9am write my brief
    """
    return _start("loop", flags, words)


def goal(
    flags: AllFlags, words: Annotated[list[str] | None, Argument(metavar="TEXT")] = None
) -> int:
    """Work turn after turn until the judge, or --until-cmd, finds the goal reached.

    \b
    wakeful goal "make the tests pass" --until-cmd "pytest -q" --worktree --sandbox --protect tests
    """
    return _start("goal", flags, words)


def heartbeat(
    flags: AllFlags,
    words: Annotated[list[str] | None, Argument(metavar="[INTERVAL] [PROMPT]")] = None,
) -> int:
    """Look around every 30 minutes, only reading, and stay quiet while all is well.

    \b
    wakeful heartbeat 15m --checklist HEARTBEAT.md --active 08:00-22:00
    """
    return _start("heartbeat", flags, words)


def cron(
    flags: AllFlags, expr: Annotated[str, Argument(metavar="EXPR")], words: Prompt = None
) -> int:
    """Run a prompt at set times, each time with an empty context and its last reports.

    EXPR is words such as "weekdays at 8", five cron fields in quotes, six with seconds first,
    or a name such as @daily.

    \b
    wakeful cron "weekdays at 7" "write my morning brief" --tz Europe/Oslo
    """
    return _start("cron", flags, [expr, *(words or [])])


def at(
    flags: AllFlags, when: Annotated[str, Argument(metavar="WHEN")], words: Prompt = None
) -> int:
    """Run a prompt once. WHEN is a delay (20m), a time (18:30, tomorrow 9am) or an ISO time.

    \b
    wakeful at 20m --say "The tea is ready"
    wakeful at friday 17:00 write a summary of the week
    """
    return _start("at", flags, [when, *(words or [])])


def on(
    flags: AllFlags, source: Annotated[str, Argument(metavar="SOURCE")], words: Prompt = None
) -> int:
    """Run a prompt when something happens. SOURCE is webhook, routine:NAME or pid:N.

    A --precheck reads each event on its standard input, and exit 1 drops that event.

    \b
    wakeful on webhook "triage this issue" --name triage --detach
    """
    return _start("on", flags, [source, *(words or [])])


def _start(kind: str, flags: Flags, words: list[str] | None) -> int:
    options: dict[str, Any] = ROUTINE.among(flags)
    written, rest = split_words(kind, words or [], options)
    options["prompt"] = read_prompt(rest)
    for name, value in written.items():
        if options.setdefault(name, value) != value:
            raise UsageError(f"{value!r} and --{name} both say when to fire. Give only one.")
    return asyncio.run(_create(kind, check_options(kind, options), flags))


async def _create(kind: str, options: dict[str, Any], flags: Flags) -> int:
    is_rehearsal = "dry_run" in flags
    if REHEARSAL.among(flags) and not is_rehearsal:
        raise UsageError("--from, --for, --cost-per-tick and --json go only with --dry-run.")
    of_agent, notes = AGENT.among(flags), []
    if "say" in options and of_agent:
        idle = ", ".join(each.flag for each in AGENT.only(*of_agent).options)
        of_agent, notes = {}, [f"With --say no agent runs, so this has no effect: {idle}."]

    async with open_runtime(looking=is_rehearsal) as runtime:
        drafted = await runtime.internal.routines.draft(kind, options | of_agent)
        drafted.notes[:0] = notes
        runtime.internal.routines.preview(drafted)  # refuses a past time before any store is made
        if is_rehearsal:
            for each in drafted.notes:
                note(f"Note: {each}", "yellow")
            await show_rehearsal(runtime, drafted.spec, flags)
            note("This was a rehearsal. Nothing was stored.")
            return FINISHED
        require_keys(drafted.spec.agent)
        return await _store_and_run(runtime, drafted, detach="detach" in flags)


async def _store_and_run(runtime: Runtime, drafted: Draft, *, detach: bool) -> int:
    routines, spec, notes = runtime.internal.routines, drafted.spec, drafted.notes
    rights = await routines.rights(spec)
    if spec.per_replica:  # it never fires itself, so there is nothing to drive here
        notes, detach = [*notes, "It runs on each worker that has a --name."], True

    async def store() -> Routine:
        routine, change = await routines.store(drafted, restart=True)
        details = Details(routine, drafted.options | spec.agent.to_options(), 0)
        now, home = runtime.internal.clock.now(), runtime.internal.settings.home
        echo(details, change, rights, notes, now, home)
        if detach or not can_ask():
            warn_of_unheard_asks(spec, rights)
        return routine

    if not detach:
        async with in_foreground(runtime, spec) as foreground:
            return await foreground.drive((await store()).state)
    await store()
    warn_of_detaching(spec, runtime.internal.settings)
    await warn_if_no_worker(runtime, spec.conversation)
    if not is_terminal(sys.stdout):
        show(spec.name)  # for scripts: name=$(wakeful loop ... --detach)
    return FINISHED
