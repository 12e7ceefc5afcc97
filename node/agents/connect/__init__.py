"""The hook and MCP settings of coding agents' clients: what they are, and editing their files."""
