"""The programs that run for an agent, or beside it. Each is a client of the local API."""
