"""Frontends for callers with limited rights: chat apps and MCP."""
