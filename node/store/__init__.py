"""The database: opening it, the one writer, and the event log."""
