"""The MCP client: other programs' tools."""
