"""What keeps a node fit for months: search, pruning, backups and metrics."""
