"""Policies that end a turn. Pass them to `Agent(stop=[...])`."""

from wakeful.agents.stop_policies import (
    ConsecutiveErrors,
    ContentMatch,
    LoopDetection,
    MaxRounds,
    Statistics,
    StopOnTool,
    StopPolicy,
    Timeout,
    TokenBudget,
)

__all__ = [
    "ConsecutiveErrors",
    "ContentMatch",
    "LoopDetection",
    "MaxRounds",
    "Statistics",
    "StopOnTool",
    "StopPolicy",
    "Timeout",
    "TokenBudget",
]
