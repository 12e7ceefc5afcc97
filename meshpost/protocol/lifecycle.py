"""The states of a message, and the only moves between them. Both ends use this one table."""

from enum import StrEnum

from meshpost import records


class State(StrEnum):
    QUEUED = "queued"
    RELAYED = "relayed"
    HELD = "held"
    DELIVERED = "delivered"
    READ = "read"
    REFUSED = "refused"
    EXPIRED = "expired"
    CANCELLED = "cancelled"
    FAILED = "failed"


# Ends that the sender must hear of. It asked for `cancelled` itself.
BOUNCING = frozenset(map(State, records.BOUNCING))

# A state may skip ahead, because receipts overtake verdicts that were lost.
_AFTER_HELD = BOUNCING | {State.DELIVERED, State.READ, State.CANCELLED}
MOVES: dict[str, frozenset[State]] = {
    State.QUEUED: _AFTER_HELD | {State.RELAYED, State.HELD},
    State.RELAYED: _AFTER_HELD | {State.HELD},
    State.HELD: _AFTER_HELD,
    State.DELIVERED: frozenset({State.READ, State.FAILED}),
    State.READ: frozenset(),
    State.REFUSED: frozenset(),
    State.EXPIRED: frozenset(),
    State.CANCELLED: frozenset(),
    State.FAILED: frozenset(),
}

# The destination has not acked these, so the sender still answers for them.
UNACKED = frozenset(map(State, records.UNACKED))

# These may yet be delivered, or be withdrawn.
PENDING = UNACKED | {State.HELD}

# The one move back, to `queued`. Only the sender makes it, when the destination has lost mail.
MAY_BE_LOST = frozenset({State.HELD, State.DELIVERED, State.READ})
