"""Policies: whether a call runs, waits for a person, or is refused."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal

from wakeful.core.errors import UsageError
from wakeful.tools.base import Decision, Reach, Tool
from wakeful.tools.rules import Rule

Verdict = Literal["allow", "ask", "deny"]

_VERDICTS: tuple[Verdict, ...] = ("allow", "ask", "deny")
_strictness = _VERDICTS.index
_HARMLESS = ("read", "internal")
_WORDING = {"allow": "is allowed", "ask": "needs approval", "deny": "is denied"}


class Policy:
    """Rules that allow calls, hold them for approval, or deny them.

    The most precise rule that covers a call decides: one with a pattern, then a tool's name, a
    glob of names, an effect, and `all`. Among equally precise rules the strictest does.
    `read_only` rules allow, and also vouch that what they cover only reads.
    """

    def __init__(
        self,
        allow: Iterable[str] = (),
        ask: Iterable[str] = (),
        deny: Iterable[str] = (),
        read_only: Iterable[str] = (),
        default: Verdict = "allow",
    ) -> None:
        if default not in _VERDICTS:
            raise UsageError(f"A policy's default must be allow, ask or deny, not {default!r}.")
        self._default = default
        self._read_only = _parse(read_only)
        for rule in self._read_only:
            if not rule.names_tools:
                raise UsageError(f"A read-only rule must name tools, which {rule.name!r} does not.")
        allowing = _parse(allow) + self._read_only
        self.allowing = [str(rule) for rule in allowing]
        groups = (allowing, _parse(ask), _parse(deny))
        self._rules = sorted(
            (
                (rule, verdict)
                for verdict, rules in zip(_VERDICTS, groups, strict=True)
                for rule in rules
            ),
            key=lambda entry: (entry[0].precision, _strictness(entry[1])),
            reverse=True,
        )

    def decide(self, tool: Tool, arguments: Mapping[str, Any]) -> Decision:
        """Return the answer for one call."""
        verdict, source = self._default, "default"
        for rule, ruling in self._rules:
            if rule.covers(tool, arguments, in_doubt=ruling != "allow"):
                verdict, source = ruling, f"the rule '{rule}'"
                break
        only_reads = tool.effect == "read" or any(
            rule.covers(tool, arguments, in_doubt=False) for rule in self._read_only
        )
        if verdict != "deny" and (reason := tool.reason_to_ask(arguments)):
            return Decision("ask", reason, only_reads)
        return Decision(verdict, f"{tool.name} {_WORDING[verdict]} by {source}", only_reads)

    def usual_verdict(self, tool: Tool) -> Verdict:
        """Return the answer before the arguments are known. "deny" means that no call could run."""
        rules = [(rule, verdict) for rule, verdict in self._rules if rule.concerns(tool)]
        usual = next((verdict for rule, verdict in rules if not rule.pattern), self._default)
        if usual == "deny":
            exceptions = (verdict for rule, verdict in rules if rule.pattern)
            usual = min(exceptions, key=_strictness, default=usual)
        return "ask" if usual == "allow" and tool.always_asks else usual

    def _vouches(self, tool: Tool) -> list[Rule]:
        return [rule for rule in self._read_only if rule.concerns(tool)]


def _parse(rules: Iterable[str]) -> list[Rule]:
    return [Rule.parse(text) for text in ([rules] if isinstance(rules, str) else rules)]


_OPEN = (Policy(),)


def decide(
    policies: Sequence[Policy], tool: Tool, arguments: Mapping[str, Any], *, may_act: bool
) -> Decision:
    """Return the strictest answer. Without `may_act`, nothing that acts is allowed by any rule."""
    decisions = [policy.decide(tool, arguments) for policy in policies or _OPEN]
    only_reads = any(each.only_reads for each in decisions)
    if not (may_act or only_reads or tool.effect in _HARMLESS):
        return Decision("deny", f"this call of {tool.name} could act, and this turn may only read")
    strictest = max(decisions, key=lambda each: _strictness(each.verdict))
    return Decision(strictest.verdict, strictest.reason, only_reads)


def reach(policies: Sequence[Policy], tool: Tool, arguments: Mapping[str, Any]) -> Reach:
    """Return how far a call that may run can go: a search to files below it, a fetch to another
    page.

    Every restricting pattern stops it, but for those that covered the call and were approved.
    """
    fences = [
        rule
        for policy in policies
        for rule, verdict in policy._rules
        if rule.pattern and verdict != "allow" and not rule.covers(tool, arguments, in_doubt=True)
    ]
    return lambda further: not any(rule.covers(tool, further, in_doubt=True) for rule in fences)


def usual_verdict(policies: Sequence[Policy], tool: Tool, *, may_act: bool) -> Verdict:
    """Return the strictest standing. A tool whose standing is "deny" is withheld from the model."""
    policies = policies or _OPEN
    verdict = max((policy.usual_verdict(tool) for policy in policies), key=_strictness)
    if may_act or verdict == "deny" or tool.effect in _HARMLESS:
        return verdict
    if not any(policy._vouches(tool) for policy in policies):
        return "deny"
    # Only the calls that are vouched for are left, and the policy that vouches allows those.
    others = [policy for policy in policies if not policy._vouches(tool)]
    return usual_verdict(others, tool, may_act=True)


def command_line_policy(
    allow: Iterable[str] = (), deny: Iterable[str] = (), read_only: Iterable[str] = ()
) -> Policy:
    """Return a policy that allows `read` and `internal` and asks for the rest, but as the rules
    say.
    """
    deny = tuple(deny)
    usual = () if Rule("all") in _parse(deny) else _HARMLESS
    return Policy(allow=(*allow, *usual), deny=deny, read_only=read_only, default="ask")
