"""Sentinels: each waits inside the node for one condition, and ends with exactly one notice."""
