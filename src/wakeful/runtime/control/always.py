"""`approve --always`: approving a call, and adding the rule that allows it to its routine."""

from __future__ import annotations

from msgspec.structs import replace

from wakeful.agents.spec import AGENT_OPTIONS
from wakeful.core.errors import UsageError
from wakeful.routines.state import DAMAGED, Routine
from wakeful.runtime.control import answers, commands
from wakeful.store import approvals, routines
from wakeful.store.query import Tx


def approve_always(tx: Tx, id: str, *, scope: str | None = None) -> str:
    """Approve the call and return the added rule. Unlike an edit, it leaves the tick running."""
    answers.approve(tx, id, scope=scope)
    held = approvals.get(tx, id)
    assert held
    refusal = f"{id} can be approved only once, since"
    if held.routine is None:
        raise UsageError(f"{refusal} no routine asks for it.")
    asker = commands.intact(tx, held.routine)
    if asker.spec.agent.given:
        raise UsageError(f"{refusal} the policy of an application's agent is in its code.")
    if (rule := held.call.rule) is None:
        raise UsageError(f"{refusal} no rule would allow just this call.")
    try:
        AGENT_OPTIONS["allow"].check([rule])
    except UsageError as error:
        raise UsageError(f"{refusal} it does not fit in a rule. {error}") from error

    owner = routines.require(tx, asker.spec.parent) if asker.spec.parent else asker
    for each in (owner, *routines.find(tx, parent=owner.spec.name, live=True)):
        agent = each.spec.agent
        if rule not in agent.allow and each.state.reason != DAMAGED:
            spec = replace(each.spec, agent=replace(agent, allow=(*agent.allow, rule)))
            routines.put(tx, Routine(spec, each.state), routines.options(tx, spec.name))
    return rule
