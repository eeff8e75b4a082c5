"""The ways in: Python, the command line, HTTP, the inspector and MCP."""
