"""Setting a machine up, checking it, and backing it up."""
