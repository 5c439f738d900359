"""`approvals`, `approve`, `reject` and `answer`."""

from __future__ import annotations

import shlex
from typing import Annotated, Any

import msgspec
from typer import Argument, Option

from wakeful.cli.approval_prompt import describe_call
from wakeful.cli.options import AsJson, OfScope
from wakeful.cli.output import note, open_runtime, show, show_json, warn_if_no_worker
from wakeful.core.durations import format_duration
from wakeful.core.errors import UsageError
from wakeful.core.text import spelled_out
from wakeful.runtime.runtime import Runtime
from wakeful.runtime.views import Approval

Id = Annotated[str, Argument(metavar="ID", help="As `wakeful approvals` lists it.")]


async def approvals(as_json: AsJson = False, scope: OfScope = None) -> None:
    """List the calls that wait for approval, and the agents' questions, oldest first."""
    async with open_runtime(looking=True) as runtime:
        waiting, now = await runtime.approvals(scope=scope), runtime.internal.clock.now()
    if as_json:
        show_json(waiting)
        return
    for each in waiting:
        left = format_duration(each.expires_at.timestamp() - now, parts=2)
        asker = each.routine or each.conversation
        if each.question:
            show(f"{each.id}  {asker} has a question (expires in {left})", "bold")
            show(each.question)
            continue
        show(f"{each.id}  {asker} asks to call {each.tool} (expires in {left})", "bold")
        if each.arguments:
            show(describe_call(each))
    if any(not each.question for each in waiting):
        note("Answer with: wakeful approve ID, or wakeful reject ID")
    if any(each.question for each in waiting):
        note("Answer a question with: wakeful answer ID TEXT")
    if not waiting:
        note("Nothing waits.")


async def approve(
    id: Id,
    arguments: Annotated[
        str | None,
        Option("--arguments", metavar="JSON", help="Run it with these arguments instead."),
    ] = None,
    always: Annotated[
        bool, Option("--always", help="Also add the narrowest rule that allows it to its routine.")
    ] = False,
) -> None:
    """Let a call run, once. Edited arguments are checked against the rules again."""
    edited = None if arguments is None else _read_arguments(arguments)
    async with open_runtime() as runtime:
        waiting = await runtime.approvals()
        rule = await runtime.approve(id, arguments=edited, always=always)
        await _confirm(runtime, waiting, id, "approved")
    if rule:
        show(f"From now on its routine has the rule: --allow {shlex.quote(spelled_out(rule))}")


async def reject(
    id: Id,
    reason: Annotated[str, Option("--reason", metavar="TEXT", help="Tell the agent why.")] = "",
) -> None:
    """Refuse a call, or decline a question. The agent is told, and goes on without it."""
    async with open_runtime() as runtime:
        waiting = await runtime.approvals()
        await runtime.reject(id, reason)
        await _confirm(runtime, waiting, id, "rejected")


async def answer(
    id: Id, text: Annotated[list[str], Argument(metavar="TEXT", help="The answer.")]
) -> None:
    """Answer an agent's question. Its turn then goes on."""
    async with open_runtime() as runtime:
        waiting = await runtime.approvals()
        await runtime.answer(id, " ".join(text))
        await _confirm(runtime, waiting, id, "answered")


async def _confirm(runtime: Runtime, waiting: list[Approval], id: str, status: str) -> None:
    show(f"{id} is {status}.")
    conversation = next((each.conversation for each in waiting if each.id == id), None)
    if others := [a.id for a in waiting if a.conversation == conversation and a.id != id]:
        note(f"The turn goes on once these are answered too: {', '.join(others)}")
    else:
        await warn_if_no_worker(runtime, conversation)


def _read_arguments(text: str) -> dict[str, Any]:
    try:
        return msgspec.json.decode(text.encode(errors="surrogateescape"), type=dict[str, Any])
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise UsageError(f"--arguments takes a JSON object: {error}.") from None
