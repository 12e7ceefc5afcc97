"""`meshpost mcp`: the tools of node.agents.tools, for any MCP client, over stdio."""
