"""Any command as an agent: the prompt on standard input, the answer on standard output."""

from __future__ import annotations

from wakeful.agents.outside.base import OutsideTurn
from wakeful.agents.outside.output import read_output
from wakeful.agents.outside.program import TAIL, ProgramAgent, program_failure
from wakeful.core.process import run_command


class CommandAgent(ProgramAgent):
    """A coding agent's command line, or a script with no model at all."""

    async def converse(self, prompt: str, env: dict[str, str], turn: OutsideTurn) -> None:
        done = await run_command(
            self.command, cwd=self.workplace.directory, env=env, timeout=None, stdin=prompt
        )
        output = read_output(done.stdout)
        turn.record(usage=output.usage, cost_usd=output.cost_usd)
        turn.say(output.text)
        if done.status != 0 or output.error is not None:
            # Claude Code explains itself on standard output, most programs on standard error.
            said = f"{(output.error or output.text)[-TAIL // 4 :]}\n{done.stderr[-TAIL // 2 :]}"
            turn.fail(program_failure(done.status, said, turn.setup.clock.now()))
