"""Reaching a peer that has no link with us, through a relay or NATS."""
