"""Mail that a timer sends. The timers themselves are the scheduler's."""
