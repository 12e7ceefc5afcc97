"""`meshpost mcp`: the tools of node.agent_tools, for any MCP client, over stdio."""
