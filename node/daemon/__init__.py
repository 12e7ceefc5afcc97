"""The process that a node runs in, and how its parts are put together."""
