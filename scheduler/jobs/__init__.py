"""Jobs: commands that the node runs for someone, each ending with exactly one notice (G11)."""
