"""Tasks: work that is handed over, and followed until it ends."""
