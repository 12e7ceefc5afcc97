"""This node's card. Peers keep the later of two, so each is later than the last that we issued."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from sqlite3 import Connection, OperationalError

from envelope.card import Card
from envelope.endpoint import Endpoint
from envelope.keys import Keys

_TICK = 0.001


def issue(
    db: Connection,
    keys: Keys,
    name: str,
    addresses: Sequence[Endpoint],
    now: float,
    features: Iterable[str],
) -> Card:
    """At start, before the writer runs. It holds even if the clock was set back."""
    last = db.execute("SELECT issued FROM own_card").fetchone()
    issued = max(now, last[0] + _TICK) if last else now
    with suppress(OperationalError):  # A node must start on a full disk, too.
        db.execute("INSERT OR REPLACE INTO own_card VALUES (1, ?)", (issued,))
    return Card.issue(keys, name, addresses, issued, features)
