"""Policies: whether a call runs, waits for a person, or is refused."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from copy import copy
from typing import Any, Literal

from wakeful.core.errors import UsageError
from wakeful.tools import patterns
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

    _asks = True  # False denies whatever would wait for a person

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
        """Return the decision for one call."""
        verdict, source = self._default_for(tool), "default"
        for rule, ruling in self._rules:
            if rule.covers(tool, arguments, in_doubt=ruling != "allow"):
                verdict, source = ruling, f"the rule '{rule}'"
                break
        only_reads = tool.effect == "read" or any(
            rule.covers(tool, arguments, in_doubt=False) for rule in self._read_only
        )
        if verdict != "deny" and (reason := tool.reason_to_ask(arguments)):
            verdict = "ask"
        else:
            reason = f"{tool.name} {_WORDING[verdict]} by {source}"
        if verdict == "ask" and not self._asks:
            return Decision("deny", f"{reason}, and nobody is asked. Go on without it", only_reads)
        return Decision(verdict, reason, only_reads)

    def usual_verdict(self, tool: Tool) -> Verdict:
        """Return the verdict before the arguments are known. "deny" means that no call can run."""
        rules = [(rule, verdict) for rule, verdict in self._rules if rule.concerns(tool)]
        usual = next(
            (verdict for rule, verdict in rules if not rule.pattern), self._default_for(tool)
        )
        if (usual := self._unattended(usual)) == "deny":
            exceptions = (verdict for rule, verdict in rules if rule.pattern)
            usual = min(exceptions, key=_strictness, default=usual)
        return self._unattended("ask" if usual == "allow" and tool.always_asks else usual)

    def _unattended(self, verdict: Verdict) -> Verdict:
        return "deny" if verdict == "ask" and not self._asks else verdict

    def _verdict_within(self, tool: Tool, pattern: str | None) -> Verdict:
        """Return the verdict for the calls that fit a pattern, or with None for all the others."""
        covering = (verdict for rule, verdict in self._rules if rule.includes(tool, pattern))
        return next(covering, self._default_for(tool))

    def _default_for(self, tool: Tool) -> Verdict:
        return self._default

    def without_vouching(self) -> Policy:
        """Return a copy whose `read_only` rules only allow, and say nothing of what a call does."""
        plain = copy(self)
        plain._read_only = []
        return plain

    def _vouches(self, tool: Tool) -> list[Rule]:
        return [rule for rule in self._read_only if rule.concerns(tool)]


class _CommandLinePolicy(Policy):
    """A policy under which a tool in a sandbox runs, unless a rule says otherwise."""

    def _default_for(self, tool: Tool) -> Verdict:
        return "allow" if tool.confined else self._default


def _parse(rules: Iterable[str]) -> list[Rule]:
    return [Rule.parse(text) for text in ([rules] if isinstance(rules, str) else rules)]


_OPEN = (Policy(),)


def decide(
    policies: Sequence[Policy], tool: Tool, arguments: Mapping[str, Any], *, may_act: bool
) -> Decision:
    """Return the strictest decision. Without `may_act`, no rule allows a call that acts."""
    decisions = [policy.decide(tool, arguments) for policy in policies or _OPEN]
    only_reads = any(each.only_reads for each in decisions)
    if not (may_act or only_reads or tool.effect in _HARMLESS):
        return Decision("deny", f"this call of {tool.name} could act, and this turn may only read")
    strictest = max(decisions, key=lambda each: _strictness(each.verdict))
    return Decision(strictest.verdict, strictest.reason, only_reads)


def reach(policies: Sequence[Policy], tool: Tool, arguments: Mapping[str, Any]) -> Reach:
    """Return how far an allowed call may go: a search to files below it, a fetch to other pages.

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
    """Return the strictest usual verdict. With "deny", the tool is withheld from the model."""
    policies = policies or _OPEN
    verdict = max((policy.usual_verdict(tool) for policy in policies), key=_strictness)
    if may_act or verdict == "deny" or tool.effect in _HARMLESS:
        return verdict
    if not any(policy._vouches(tool) for policy in policies):
        return "deny"
    # Only the calls that are vouched for are left, and the policy that vouches allows those.
    others = [policy for policy in policies if not policy._vouches(tool)]
    return usual_verdict(others, tool, may_act=True)


def verdicts_by_pattern(
    policies: Sequence[Policy], tool: Tool, *, may_act: bool
) -> tuple[Verdict, dict[str, Verdict]]:
    """Return the verdict for a tool's calls in general, and each pattern that changes it."""
    policies = policies or _OPEN
    asking: Verdict = "ask" if all(each._asks for each in policies) else "deny"

    def within(pattern: str | None) -> Verdict:
        is_vouched = any(r.includes(tool, pattern) for each in policies for r in each._read_only)
        if not (may_act or is_vouched or tool.effect in _HARMLESS):
            return "deny"
        verdict = max((each._verdict_within(tool, pattern) for each in policies), key=_strictness)
        verdict = "ask" if verdict == "allow" and tool.always_asks else verdict
        return asking if verdict == "ask" else verdict

    usual = within(None)
    found = {
        rule.pattern: within(rule.pattern)
        for policy in policies
        for rule, _ in policy._rules
        if rule.pattern and rule.concerns(tool)
    }
    found |= {path: max(within(path), asking, key=_strictness) for path in tool.guarded_paths}
    # A pattern as strict as the usual verdict still matters where it narrows a looser one.
    has_looser = any(_strictness(each) < _strictness(usual) for each in found.values())
    return usual, {key: verdict for key, verdict in found.items() if verdict != usual or has_looser}


def restricts_reading(policies: Sequence[Policy], path: str, directory: str) -> bool:
    """Return whether a pattern denies `read_file` this path, or has it ask."""
    return any(
        verdict != "allow"
        and rule.pattern is not None
        and patterns.fits(rule.name, "read_file")
        and patterns.path_may_be(rule.pattern, path, directory)
        for policy in policies
        for rule, verdict in policy._rules
    )


def command_line_policy(
    allow: Iterable[str] = (),
    deny: Iterable[str] = (),
    read_only: Iterable[str] = (),
    *,
    asks: bool = True,
) -> Policy:
    """Return a policy that, unless a rule decides, allows `read` and `internal` and asks for more.

    Without `asks`, it denies instead of asking, and also denies the tool that puts questions.
    """
    deny = tuple(deny) if asks else (*deny, "ask")
    usual = () if Rule("all") in _parse(deny) else _HARMLESS
    policy = _CommandLinePolicy((*allow, *usual), deny=deny, read_only=read_only, default="ask")
    policy._asks = asks
    return policy
