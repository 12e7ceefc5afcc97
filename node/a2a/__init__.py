"""The A2A gateway. Only `switch` and `settings` can be imported without the extra `a2a`."""
