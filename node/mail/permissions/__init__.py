"""An agent's request to use a tool, which waits for the operator as held mail does."""
