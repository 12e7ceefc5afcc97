"""Agents that the node does not run: lending them their mail, and waking them."""
