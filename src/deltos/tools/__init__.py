"""The tools that a model can call. Hermes's names are here, and MCP's in `interfaces.mcp`."""
