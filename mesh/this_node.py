"""This node, as the parts of the mesh see it: its card, its store and its carriers."""

import random
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from sqlite3 import Connection, OperationalError
from typing import NamedTuple

import trio

from envelope.card import Card
from envelope.endpoint import Endpoint
from envelope.keys import Keys
from envelope.ports import Clock, Store
from mesh.calls.both_ends import Calls
from mesh.peers.copies import Copies
from mesh.peers.presence import Presence
from mesh.ports import Carrier, LocalFiles, LocalMail

_TICK = 0.001


class Carriers:
    """Those that this node is connected to now."""

    def __init__(self) -> None:
        self._connected: list[Carrier] = []
        self.changed = trio.Event()

    def reaching(self, key: bytes) -> list[Carrier]:
        return [carrier for carrier in self._connected if carrier.reaches(key)]

    @contextmanager
    def connected(self, carrier: Carrier) -> Iterator[None]:
        """Use a new carrier object for each connection, so that all that is owed is sent again."""
        self._connected.append(carrier)
        self.note_change()
        try:
            yield
        finally:
            self._connected.remove(carrier)
            self.note_change()

    def note_change(self) -> None:
        """Call this when a carrier's `reaches` or `sees` would answer differently."""
        self.changed.set()
        self.changed = trio.Event()


class ThisNode(NamedTuple):
    keys: Keys
    card: Card
    store: Store
    clock: Clock
    local_mail: LocalMail
    local_files: LocalFiles
    presence: Presence
    carriers: Carriers
    copies: Copies
    calls: Calls


def issue_card(
    db: Connection,
    keys: Keys,
    name: str,
    addresses: Sequence[Endpoint],
    now: float,
    features: Iterable[str],
) -> Card:
    """Call it at start, before the writer runs.

    Peers keep the later of two cards, so each is later than our last, even if the clock went back.
    Its time also names this start, so two starts from one database must not get the same.
    """
    last = db.execute("SELECT issued FROM own_card").fetchone()
    issued = max(now, last[0] + _TICK * (1 + random.random())) if last else now
    with suppress(OperationalError):  # A node must start on a full disk, too.
        db.execute("INSERT OR REPLACE INTO own_card VALUES (1, ?)", (issued,))
    return Card.issue(keys, name, addresses, issued, features)
