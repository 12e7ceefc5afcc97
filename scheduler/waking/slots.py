"""Who goes first when more agents have signals than there are slots. No I/O."""

AGEING = 8  # Seeing this many others start is worth one level of priority.
_AHEAD_OF_ALL = 2**62


def rank(priority: int, joined: int, interrupted: bool) -> int:
    """The least goes first, and among equals the one with the older signal.

    `priority` is that of its most urgent signal. `joined` is how many activations the node had
    started when it began to wait: it grows for each newcomer, so one that waits long enough goes
    first. `interrupted` means that a P0 cancelled its last activation, whose slot is still its own.
    """
    return joined + priority * AGEING - interrupted * _AHEAD_OF_ALL
