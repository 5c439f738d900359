"""Any command as an agent: the prompt on standard input, the answer on standard output."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from wakeful.agents.external.base import OutsideTurn
from wakeful.agents.external.output import Denial, read_output
from wakeful.agents.external.program import TAIL, ProgramAgent, excerpt, program_failure
from wakeful.core.errors import Failure
from wakeful.core.text import clip

_EDITING_TOOLS = ("Edit", "MultiEdit", "NotebookEdit", "Write")
_DENIALS_LISTED = 5


class CommandAgent(ProgramAgent):
    """A coding agent's command line, or a script with no model at all."""

    async def converse(self, prompt: str, tick: str, turn: OutsideTurn) -> None:
        directory = self.workspace.path
        done = await self.workspace.run(
            self.command, tick=tick, timeout=None, stdin=prompt, keep_secrets=True
        )
        output = read_output(done.stdout)
        turn.record(usage=output.usage, cost_usd=output.cost_usd)
        denied = _describe(output.denials)
        if done.status != 0 or output.error is not None:
            turn.say(output.text)
            # Claude Code explains itself on standard output, most programs on standard error.
            said = f"{(output.error or output.text)[-TAIL // 4 :]}\n{done.stderr[-TAIL // 2 :]}"
            now = turn.setup.clock.now()
            failure = program_failure(done.status, said, now, stated_error=output.error)
            message = f"{failure.message} {denied}".rstrip()
            turn.fail(replace(failure, message=message))
        elif any(_edits_in(directory, each) for each in output.denials):
            # Claude Code calls this a success, so a loop would pay for tick after tick in vain.
            turn.say(output.text)
            advice = "To let it edit, add --permission-mode acceptEdits to its command."
            turn.fail(Failure("error", f"{denied} {advice} It said: {excerpt(output.text)}"))
        else:
            # The note comes first, because a marker such as LOOP_COMPLETE must stay last.
            turn.say(f"{denied}\n\n{output.text}".strip() if denied else output.text)


def _describe(denials: Sequence[Denial]) -> str:
    """Return a sentence that lists the denied calls, or "" if there are none."""
    calls = list(dict.fromkeys(_call_text(each) for each in denials))
    if len(calls) > _DENIALS_LISTED:
        calls[_DENIALS_LISTED:] = [f"and {len(calls) - _DENIALS_LISTED} more"]
    return f"Claude Code was denied permission for {', '.join(calls)}." if calls else ""


def _call_text(denial: Denial) -> str:
    subject = _path(denial) or denial.arguments.get("command") or denial.arguments.get("url")
    return excerpt(clip(f"{denial.tool}({subject})" if subject else denial.tool, 200))


def _path(denial: Denial) -> str:
    return str(denial.arguments.get("file_path") or denial.arguments.get("notebook_path") or "")


def _edits_in(directory: str, denial: Denial) -> bool:
    """Return whether the call would have changed a file in the directory."""
    if denial.tool not in _EDITING_TOOLS:
        return False
    root = os.path.realpath(directory)  # Claude Code's paths start from the resolved directory
    path = Path(os.path.normpath(os.path.join(root, _path(denial))))
    return path.is_relative_to(root) or path.is_relative_to(directory)
