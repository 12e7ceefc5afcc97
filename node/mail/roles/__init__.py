"""`any:role`: choosing one of the agents that have a role."""
