"""Agents that Wakeful cannot see into: commands, ACP agents and callables."""
