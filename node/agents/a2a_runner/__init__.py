"""The runner of an `a2a` agent: it passes one message to an outside agent, and answers for it."""
