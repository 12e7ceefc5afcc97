"""The kinds of message."""

KINDS = (
    "message",
    "bounce",
    "task",
    "timer",
    "sentinel.matched",
    "sentinel.exhausted",
    "sentinel.killed",
    "channel.join",
    "channel.dropped",
)
