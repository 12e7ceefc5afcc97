"""The sealed envelopes that pass between this node and one peer, whatever carries them."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import trio

from envelope.card import Card
from envelope.codec import Fields
from envelope.errors import Refused
from envelope.keys import Keys
from envelope.message import Message
from envelope.ports import Clock, Store, Transaction
from envelope.receipt import Receipt
from envelope.sealing import Seal
from mesh import peers, receipts
from mesh.courier import Courier
from mesh.mailroom import Letter, Mailroom
from mesh.presence import Presence, announce

MAX_ITEMS = receipts.MAX_BATCH  # Letters or receipts in one envelope.


class Office(NamedTuple):
    """This node, as each conversation sees it."""

    keys: Keys
    card: Card
    store: Store
    clock: Clock
    mailroom: Mailroom
    presence: Presence


class Conversation:
    """Lives as long as one route to the peer. `carry` sends sealed bytes along that route."""

    def __init__(
        self, office: Office, number: int, card: Card, carry: Callable[[bytes], None]
    ) -> None:
        self._office, self._key, self._carry = office, card.key, carry
        self._seal = Seal(office.keys, card)
        self._courier = Courier(office.store, office.mailroom, number, self._post)

    async def run(self) -> None:
        office = self._office
        async with trio.open_nursery() as tasks:
            tasks.start_soon(announce, office.store, office.mailroom, self._key, self._post)
            await self._courier.run()

    async def receive(self, sealed: Sequence[bytes]) -> None:
        """Store what these envelopes bring in one commit, and answer only after it."""
        envelopes = [self._seal.open(each) for each in sealed]
        # The window opens before the commit, so that the courier's next pick can share it.
        for envelope in envelopes:
            match envelope.get("type", str):
                case "verdicts":
                    self._courier.answered(_receipts(envelope))
                case "confirm":
                    self._courier.confirmed(envelope.need("last", int))
        await self._office.store.run(partial(self._store, envelopes))

    def _store(self, envelopes: Sequence[Fields], tx: Transaction) -> None:
        office = self._office
        peer = peers.by_key(tx.db, self._key)
        if peer is None:
            raise Refused("it was unpaired")
        for envelope in envelopes:
            match envelope.get("type", str):
                case "mail":
                    letters = [
                        Letter(
                            Message.from_wire(each, peer.name, office.card.name, tx.now),
                            each.get("after", str),
                        )
                        for each in envelope.maps("letters", MAX_ITEMS)
                    ]
                    verdicts = [each.to_wire() for each in office.mailroom.take(tx, peer, letters)]
                    tx.after_commit(partial(self._post, {"type": "verdicts", "receipts": verdicts}))
                case "verdicts":
                    office.mailroom.hear(tx, peer, _receipts(envelope))
                case "receipts":
                    office.mailroom.hear(tx, peer, _receipts(envelope))
                    last = envelope.need("last", int)
                    tx.after_commit(partial(self._post, {"type": "confirm", "last": last}))
                case "confirm":
                    receipts.confirm(tx, peer.number, envelope.need("last", int))
                case "presence":
                    office.presence.hear(tx, peer, envelope)

    def _post(self, contents: Mapping[str, Any]) -> None:
        self._carry(self._seal.close(contents))


def _receipts(envelope: Fields) -> list[Receipt]:
    return [Receipt.from_wire(each) for each in envelope.maps("receipts", MAX_ITEMS)]
