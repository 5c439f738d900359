"""Function tools, effects and policy, the built-in tools and the MCP client."""
