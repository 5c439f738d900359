"""Which conversation `-c NAME` means, and the agent that answers there about a routine."""

from __future__ import annotations

from msgspec.structs import replace

from wakeful.agents.configure import configure_agent
from wakeful.agents.spec import AgentSpec
from wakeful.cli.options import Flags
from wakeful.routines.presets import check_option
from wakeful.routines.spec import RoutineSpec
from wakeful.runtime.runtime import Runtime


async def find_conversation(runtime: Runtime, name: str) -> tuple[str, RoutineSpec | None]:
    """Return the conversation's id, and the routine that the name means if its agent can answer.

    A routine's name stands for the conversation that it runs in, unless another has that id.
    """
    check_option("conversation", name)
    routine = await runtime.internal.routines.find(name)
    if routine is None:
        return name, None
    spec = routine.spec
    if spec.conversation != name and await runtime.internal.conversations.settings(name):
        return name, None
    return spec.conversation, spec if spec.agent.answers and not spec.agent.given else None


def agent_of_routine(runtime: Runtime, spec: RoutineSpec, options: Flags) -> AgentSpec:
    """Return the routine's agent with these options changed. Its denials always stay.

    A person's turn may act, so the `allow` rules of a routine that only reads are left behind.
    """
    base = spec.agent if spec.allow_actions else replace(spec.agent, allow=())
    if base.model and {"exec", "acp"} & options.keys():  # a program takes no model's settings
        base = AgentSpec(workspace=base.workspace)
    agent = configure_agent(base, options, runtime.internal.settings)
    return replace(agent, deny=tuple(dict.fromkeys((*base.deny, *agent.deny))))
