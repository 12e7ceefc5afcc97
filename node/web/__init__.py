"""Serving HTTP inside the node: what the console and the A2A gateway share."""
