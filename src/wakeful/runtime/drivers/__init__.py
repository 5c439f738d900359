"""Drivers decide when to call `advance()`, and nothing else."""
