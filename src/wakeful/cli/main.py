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
        ("run", "commands.run:run", "Run one turn and print the answer."),
        ("chat", "chat.command:chat", "Talk with an agent, and set it loops and goals."),
    ],
    "Start a routine": [
        ("loop", "commands.create:loop", "Run a prompt now and then again, until it is finished."),
        ("goal", "commands.create:goal", "Work turn after turn until a goal is reached."),
        (
            "heartbeat",
            "commands.create:heartbeat",
            "Look around regularly; stay quiet while all is well.",
        ),
        ("cron", "commands.create:cron", "Run a prompt at set times."),
        ("at", "commands.create:at", "Run a prompt once, later."),
        ("on", "commands.create:on", "Run a prompt on a webhook, a result or a process's exit."),
    ],
    "Keep routines running": [
        ("worker", "commands.worker:worker", "Run every routine and send the reports."),
        ("serve", "commands.serve:serve", "Be a worker, with the HTTP API and the dashboard."),
        ("service", "commands.service:service", "Have systemd or launchd keep a worker running."),
        ("mcp", "commands.mcp:mcp", "Let an assistant create routines, as an MCP server."),
    ],
    "Look": [
        ("status", "commands.status:status", "Show what needs you, what runs and what is next."),
        ("reports", "commands.status:reports", "Show what the agents said lately."),
        ("list", "commands.inspect:list_routines", "List the routines and follow-ups."),
        ("show", "commands.inspect:show", "Show a routine's settings and counts."),
        ("log", "commands.inspect:log", "Show a routine's ticks, or all that happened in one."),
        ("diff", "commands.diff:diff", "Show the work in a routine's worktree."),
        ("why", "commands.diagnose:why", "Say why you have heard nothing from a routine."),
        (
            "rehearse",
            "commands.rehearse:rehearse",
            "Show when a routine would run, and at what cost.",
        ),
        ("usage", "commands.budget:usage", "Show what was spent, against each budget."),
        ("doctor", "commands.diagnose:doctor", "Check the store, workers, keys and destinations."),
    ],
    "Steer": [
        (
            "pause",
            "commands.control:pause",
            "Start no more ticks until it is resumed, or --for a time.",
        ),
        ("resume", "commands.control:resume", "Set a paused routine going again."),
        ("stop", "commands.control:stop", "End a routine now. Its history stays."),
        ("fire", "commands.control:fire", "Run a tick now."),
        ("push", "commands.control:push", "Add an item to a routine's backlog."),
        ("remove", "commands.control:remove", "Delete a routine and its history."),
        ("edit", "commands.edit:edit", "Change some of a routine's settings."),
        ("apply", "commands.manifest:apply", "Store the routines that a TOML file declares."),
        ("export", "commands.manifest:export", "Print routines as such a file."),
        ("budget", "commands.budget:budget", "Limit everything, a scope, or routines that share."),
        ("memory", "commands.memory:memory", "Read and correct what agents remember."),
    ],
    "Answer what waits": [
        ("alerts", "commands.status:alerts", "List the open alerts."),
        ("ack", "commands.status:ack", "Stop the reminders of an alert."),
        ("snooze", "commands.status:snooze", "Put off the next reminder of an alert."),
        (
            "approvals",
            "commands.approvals:approvals",
            "List the approvals and questions that wait.",
        ),
        ("approve", "commands.approvals:approve", "Let a call run."),
        ("reject", "commands.approvals:reject", "Refuse a call."),
        ("answer", "commands.approvals:answer", "Answer an agent's question."),
    ],
    "Look after the store": [
        ("migrate-to", "commands.store:migrate_to", "Copy the SQLite store into PostgreSQL."),
        ("resend", "commands.store:resend", "Send dead letters again."),
        ("backup", "commands.store:backup", "Copy the store while it is in use."),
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
_COLLECT_AFTER = 50_000  # new objects; at the default of 700, a start is a tenth slower
_CLOSED_PIPE = 141  # as a shell reports a program that SIGPIPE ended


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command line, and give its exit code."""
    if arguments is None:  # the process is ours, and most of its objects are modules that stay
        gc.set_threshold(_COLLECT_AFTER)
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
    from wakeful.cli.parser import execute

    return execute({name: at for each in COMMANDS.values() for name, at, _ in each}, words)
