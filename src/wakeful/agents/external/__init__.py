"""Agents whose steps Wakeful does not control: commands, ACP agents and callables."""
