"""The `shell` tool, and the `process` tool for what its commands leave running."""

from __future__ import annotations

from typing import Any

from wakeful.core.background import MAX_BACKGROUND, current_jobs
from wakeful.core.process import CANNOT_RUN, ProcessResult
from wakeful.core.workspace import Workspace
from wakeful.tools.base import Tool, ToolContext, ToolError
from wakeful.tools.schema import SchemaTool, object_schema

_SECONDS = Tool.timeout - 10  # ends first, so that the model sees the output so far


class Shell(SchemaTool):
    """Runs the model's commands in a workspace."""

    file_use = "command"

    def __init__(self, workspace: Workspace) -> None:
        super().__init__(
            "shell",
            "Run a shell command and get its output. End it with & to leave it running.",
            object_schema({"command": {"type": "string"}}),
            "external",
            self._run_command,
        )
        self._workspace = workspace

    async def _run_command(self, arguments: dict[str, Any], context: ToolContext) -> str:
        tick = context.conversation or "turn"
        if context.routine:
            tick = f"{context.routine}#{context.tick}" if context.tick else context.routine
        result, number, over_limit = await self._workspace.run_for_agent(
            arguments["command"], tick=tick, timeout=_SECONDS
        )
        output = _output(result) or "(No output.)"
        if result.status is None:
            raise ToolError(f"{output}\n[The command took too long, and was ended.]")
        if result.status:
            output += f"\n[Exit status {result.status}.]"
        if number:
            output += (
                f"\n[Background process {number} runs on until this turn ends or waits. "
                "Read or stop it with the process tool.]"
            )
        if over_limit:
            raise ToolError(
                f"{output}\n[Its background process was ended, since {MAX_BACKGROUND} are running. "
                "Stop one with the process tool.]"
            )
        # Any other status is an answer, as from grep or a test run, and no failure of the call.
        if result.status in CANNOT_RUN:
            raise ToolError(output)
        return output


async def _process(arguments: dict[str, Any], context: ToolContext) -> str:
    jobs, number = current_jobs(), arguments["id"]
    if (job := jobs.get(number)) is None:
        running = ", ".join(str(key) for key, each in jobs.items() if each.is_running)
        raise ToolError(f"There is no background process {number}. Running: {running or 'none'}.")
    if arguments.get("stop") and job.is_running:
        await job.stop()
        state = "was stopped"
    else:
        await job.wait(min(max(arguments.get("wait", 0), 0), _SECONDS))
        state = "is still running" if job.is_running else "has ended"
    return f"{_output(job.take_output()) or '(No new output.)'}\n[Process {number} {state}.]"


def _output(result: ProcessResult) -> str:
    return "\n".join(filter(None, (result.stdout.rstrip(), result.stderr.rstrip())))


PROCESS_TOOL = SchemaTool(
    "process",
    "Get a background process's new output, or stop it.",
    object_schema(
        {"id": {"type": "integer"}},
        wait={"type": "integer", "description": "Seconds to wait for it to end."},
        stop={"type": "boolean"},
    ),
    "internal",
    _process,
)
