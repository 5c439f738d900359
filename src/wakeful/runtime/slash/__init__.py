"""Slash commands: one dispatcher for the terminal, the dashboard and chat apps."""
