"""Asking the person at the terminal about a call that waits for approval, or a question."""

from __future__ import annotations

import asyncio
import os
import sys
import termios
from typing import TYPE_CHECKING

from wakeful.cli.output import ERASE_LINE, fields, is_terminal, note, styled, write
from wakeful.core.codec import encode
from wakeful.core.errors import ConflictError, NotFoundError
from wakeful.core.text import spelled_out

if TYPE_CHECKING:
    from wakeful.runtime.runtime import Runtime
    from wakeful.runtime.views import Approval


def can_ask() -> bool:
    """Return whether someone can see a question and answer it.

    A background job that read would stop.
    """
    if not (is_terminal(sys.stdin) and is_terminal(sys.stderr)):
        return False
    try:
        return os.tcgetpgrp(sys.stdin.fileno()) == os.getpgrp()
    except OSError:  # it is not this process's controlling terminal, so reading cannot stop it
        return True


def describe_call(approval: Approval) -> str:
    """Return a write's diff, or else the arguments in full, as a person must see what will run."""
    pairs = ((_visible(name), _visible(value)) for name, value in approval.arguments.items())
    return approval.diff or fields(pairs)


async def ask(runtime: Runtime, approval: Approval) -> bool:
    """Ask, and store the answer. False if the person ended the input instead.

    Cancel it when the call is answered from elsewhere.
    """
    _announce(approval)
    termios.tcflush(sys.stdin, termios.TCIFLUSH)  # keys pressed before the question answer nothing
    try:
        return await (_take_answer if approval.question else _take_decision)(runtime, approval)
    except (ConflictError, NotFoundError) as error:
        note(str(error), "yellow")
        return True


async def _take_answer(runtime: Runtime, approval: Approval) -> bool:
    line = ""
    while not line.strip():
        if not (line := await _read_line("Your answer: ")):
            return False
    await runtime.answer(approval.id, line.strip())
    return True


async def _take_decision(runtime: Runtime, approval: Approval) -> bool:
    word = ""
    while word not in ("y", "yes", "n", "no"):
        if not (line := await _read_line("Allow it? y, or n and any reason: ")):
            return False
        word, _, reason = line.strip().partition(" ")
        word = word.lower().rstrip(",.:") if not reason or word[0] in "nN" else ""
    if word.startswith("y"):
        await runtime.approve(approval.id)
    else:
        await runtime.reject(approval.id, reason.strip())
    return True


def say_how_to_answer(approval: Approval) -> None:
    _announce(approval)
    note(f"Answer with: {answering_commands(approval)}", "yellow")


def answering_commands(approval: Approval) -> str:
    if approval.question:
        return f"wakeful answer {approval.id} TEXT"
    return f"wakeful approve {approval.id}, or wakeful reject {approval.id}"


def _announce(approval: Approval) -> None:
    if approval.question:
        note(f"The agent has a question ({approval.id}):", "yellow")
        note(approval.question)
        return
    note(f"The agent asks for approval to call {approval.tool} ({approval.id}):", "yellow")
    if approval.arguments:
        note(describe_call(approval))


async def _read_line(question: str) -> str:
    """Read a line from the terminal. It uses no thread, so that it can be cancelled."""
    loop, descriptor, typed = asyncio.get_running_loop(), sys.stdin.fileno(), asyncio.Event()
    write(sys.stderr, ERASE_LINE + styled(question, "bold", sys.stderr))
    loop.add_reader(descriptor, typed.set)
    line = ""
    try:
        await typed.wait()
        line = os.read(descriptor, 4096).decode(errors="replace")
    finally:
        loop.remove_reader(descriptor)
        if not line.endswith("\n"):
            write(sys.stderr, "\n")
    return line


def _visible(value: object) -> str:
    if isinstance(value, str) and value.strip() and spelled_out(value) == value:
        return value
    return spelled_out(encode(value))
