"""The MCP server. Only `server` needs the `mcp` extra."""
