"""Agents that the node does not run: lending them their mail, and waking them."""

# What the node needs of a client's environment in order to wake it. A hook reads this as it
# starts, so this module imports nothing.
WAKE_ENV = ("PATH", "HOME", "CODEX_HOME")
