"""One session with an ACP agent, from starting its process to reading why it stopped."""

from __future__ import annotations

import asyncio
from typing import cast

import acp
from acp import schema

from wakeful.agents.external.acp_client import TurnClient
from wakeful.agents.external.base import OutsideTurn
from wakeful.agents.external.program import LOG_IN, TAIL, program_failure
from wakeful.agents.external.quota import DEFAULT_WAIT
from wakeful.core.codec import well_formed
from wakeful.core.errors import Failure
from wakeful.core.messages import Usage
from wakeful.core.workspace import Workspace
from wakeful.tools.policy import Policy

_AUTH_REQUIRED = acp.RequestError.auth_required().code
_RATE_LIMITED = 429  # Gemini CLI uses the HTTP status as the error's code
_STOPS = {"max_tokens": "token_budget_exceeded", "max_turn_requests": "max_rounds_reached"}
_EXIT_WAIT = 2.0


async def run_session(
    command: str, workspace: Workspace, tick: str, prompt: str, policy: Policy, turn: OutsideTurn
) -> None:
    cwd = workspace.path
    client = TurnClient(turn, policy, workspace)
    stderr = bytearray()
    async with workspace.start(command, tick=tick, keep_secrets=True) as process:
        assert process.stderr
        reading = asyncio.create_task(_keep_tail(process.stderr, stderr))
        # Only what the client implements is offered: the agent uses its own files and terminals.
        connection = acp.connect_to_agent(cast(acp.Client, client), process.stdin, process.stdout)
        try:
            await _prompt(connection, client, cwd, prompt, turn)
        except acp.RequestError as error:
            turn.fail(_refusal(error, turn.setup.clock.now()))
        except ConnectionError:
            status = await _exit_status(process, reading)
            said = stderr.decode(errors="replace").strip() or "it hung up before it had answered."
            turn.fail(program_failure(status, said, turn.setup.clock.now()))
        finally:
            reading.cancel()
            await connection.close()
            client.finish()


async def _prompt(
    agent: acp.core.ClientSideConnection,
    client: TurnClient,
    cwd: str,
    prompt: str,
    turn: OutsideTurn,
) -> None:
    introduction = await agent.initialize(acp.PROTOCOL_VERSION)
    client.agent_name = introduction.agent_info.name if introduction.agent_info else ""
    version = introduction.protocol_version
    if version != acp.PROTOCOL_VERSION:
        mismatch = f"The agent speaks ACP version {version}, not {acp.PROTOCOL_VERSION}."
        turn.fail(Failure("fatal", mismatch))
        return
    session = await agent.new_session(cwd)
    block = schema.TextContentBlock(type="text", text=well_formed(prompt))
    response = await agent.prompt(session.session_id, [block])
    if response.usage:
        turn.record(usage=_usage(response.usage))
    if response.stop_reason in _STOPS:
        turn.record(outcome="stopped", reason=_STOPS[response.stop_reason])
    elif response.stop_reason != "end_turn":
        turn.fail(Failure("error", f"The agent gave up, with the reason {response.stop_reason!r}."))


def _usage(reported: schema.Usage) -> Usage:
    """Convert the reported usage so that input includes cached tokens, and output reasoning.

    Some agents include them already and some do not. The total shows which.
    """
    read, written = reported.cached_read_tokens or 0, reported.cached_write_tokens or 0
    thought = reported.thought_tokens or 0
    inputs, outputs = reported.input_tokens, reported.output_tokens
    if reported.total_tokens >= inputs + outputs + read + written:
        inputs += read + written
    if reported.total_tokens >= inputs + outputs + thought:
        outputs += thought
    return Usage(inputs, outputs, read, written, thought)


def _refusal(error: acp.RequestError, now: float) -> Failure:
    if error.code == _AUTH_REQUIRED:
        return Failure("fatal", LOG_IN)
    failure = program_failure(None, f"{error} {error.data or ''}", now)
    if error.code == _RATE_LIMITED and failure.kind == "error":
        return Failure("wait", failure.message, DEFAULT_WAIT)
    return failure


async def _keep_tail(stream: asyncio.StreamReader, tail: bytearray) -> None:
    """Read the stream and keep its end. Unread, a full pipe would block the agent."""
    while chunk := await stream.read(2**16):
        tail += chunk
        del tail[:-TAIL]


async def _exit_status(
    process: asyncio.subprocess.Process, reading: asyncio.Task[None]
) -> int | None:
    """Return the exit status, or None if the agent closed its output but is still running."""
    try:
        async with asyncio.timeout(_EXIT_WAIT):
            await reading
            return await process.wait()
    except TimeoutError:
        return process.returncode
