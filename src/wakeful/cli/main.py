"""The `wakeful` command: which commands there are, and where each one lives.

Only the module of the command that was typed is imported, so the overview costs nothing.
"""

from __future__ import annotations

import gc
import os
import sys
from collections.abc import Sequence

# A command's name, its `module:function` in this package, and its line in the overview.
COMMANDS: dict[str, list[tuple[str, str, str]]] = {
    "Talk": [
        ("run", "run:run", "Run one turn and print the answer."),
        ("chat", "chat.command:chat", "Talk with an agent, and set it loops and goals."),
    ],
    "Start a routine": [
        ("loop", "presets:loop", "Run a prompt now and then again, until it is finished."),
        ("goal", "presets:goal", "Work turn after turn until a goal is reached."),
        ("heartbeat", "presets:heartbeat", "Look around regularly; stay quiet while all is well."),
        ("cron", "presets:cron", "Run a prompt at set times."),
        ("at", "presets:at", "Run a prompt once, later."),
    ],
    "Keep routines running": [
        ("worker", "worker:worker", "Run every routine and send the reports."),
        ("serve", "serve:serve", "Be a worker, with the HTTP API and the dashboard."),
        ("service", "service:service", "Have systemd or launchd keep a worker running."),
        ("mcp", "mcp:mcp", "Let an assistant create routines, as an MCP server."),
    ],
    "Look": [
        ("list", "looking:list_routines", "List the routines and follow-ups."),
        ("show", "looking:show", "Show a routine's settings and counts."),
        ("log", "looking:log", "Show a routine's ticks, or all that happened in one."),
        ("why", "diagnosing:why", "Say why you have heard nothing from a routine."),
        ("rehearse", "rehearsing:rehearse", "Show when a routine would run, and at what cost."),
        ("usage", "budgeting:usage", "Show what was spent, against each budget."),
        ("doctor", "diagnosing:doctor", "Check the store, workers, keys and destinations."),
    ],
    "Steer": [
        ("pause", "steering:pause", "Start no more ticks until it is resumed."),
        ("resume", "steering:resume", "Set a paused routine going again."),
        ("stop", "steering:stop", "End a routine now. Its history stays."),
        ("fire", "steering:fire", "Run a tick now."),
        ("push", "steering:push", "Add an item to a routine's backlog."),
        ("remove", "steering:remove", "Delete a routine and its history."),
        ("edit", "editing:edit", "Change some of a routine's settings."),
        ("apply", "declaring:apply", "Store the routines that a TOML file declares."),
        ("export", "declaring:export", "Print routines as such a file."),
        ("budget", "budgeting:budget", "Limit everything, a scope, or routines that share."),
        ("memory", "memory:memory", "Read and correct what agents remember."),
    ],
    "Answer what waits": [
        ("approvals", "approving:approvals", "List the calls that wait for approval."),
        ("approve", "approving:approve", "Let a call run."),
        ("reject", "approving:reject", "Refuse a call."),
    ],
    "Look after the store": [
        ("migrate-to", "migrating:migrate_to", "Copy the SQLite store into PostgreSQL."),
        ("resend", "upkeep:resend", "Send dead letters again."),
        ("backup", "upkeep:backup", "Copy the store while it is in use."),
    ],
}

_OPENING = """\
Usage: wakeful COMMAND [ARGUMENTS] [FLAGS]

LLM agents that keep working while nobody watches, and know when to stop.

  wakeful loop 5m "check the deploy in status.txt" --until "it is live"
"""
_CLOSING = """\
Flags:
  --db STORE   The store, as a path or a postgresql:// URL.
  --version    Print the version.
  --help       Print this. After a command, print that command's flags.

Exit codes: 0 finished, 1 failed, 2 bad usage, 3 paused or cut short, 130 interrupted.
"""
_CLOSED_PIPE = 141  # as a shell reports a program that SIGPIPE ended


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command line, and give its exit code."""
    try:
        code = _dispatch(list(sys.argv[1:] if arguments is None else arguments))
        sys.stdout.flush()
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:
        # The reader has what it wanted. Python would complain when it flushes again at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return _CLOSED_PIPE
    finally:
        if arguments is None:
            gc.freeze()  # the process ends now, and a last collection would only delay that
    return code


def overview() -> str:
    sections = [
        f"{title}:\n" + "".join(f"  {name:<13}{summary}\n" for name, _, summary in commands)
        for title, commands in COMMANDS.items()
        if commands
    ]
    return "\n".join([_OPENING, *sections, _CLOSING])


def _dispatch(words: list[str]) -> int:
    if words[:1] == ["help"]:
        words = [*words[1:], "--help"]
    if not words or words[0] in ("--help", "-h"):
        sys.stdout.write(overview())
        return 0
    if words[0] == "--version":
        from importlib.metadata import version

        print("wakeful", version("wakeful"))
        return 0
    from wakeful.cli.parsing import execute

    return execute({name: at for each in COMMANDS.values() for name, at, _ in each}, words)
