"""Mail that a sentinel sends when it ends. The sentinels themselves are the scheduler's."""
