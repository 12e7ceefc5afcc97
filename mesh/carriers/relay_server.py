"""Being a relay: storing sealed parcels for one peer from another. One hop, so nothing loops."""

import re
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import trio

from envelope.limits import Limits
from envelope.ports import Store, Transaction
from mesh.carriers import spool
from mesh.link.link import Link
from mesh.peers import peers
from mesh.peers.peers import Peer
from meshpost.errors import Malformed
from meshpost.protocol.codec import Fields
from meshpost.units import MIB

MAX_PARCEL = 15 * MIB  # With its heading, it must fit in a frame on the way out too.
WINDOW_PARCELS = 256
WINDOW_BYTES = 4 * MIB
ROLL_GAP = 0.05  # Seconds between two rolls at least.
LINKS = "relay links"  # Topic.

_SLOT = re.compile(r"[0-9a-z]{1,32}")


class RelayLimits(NamedTuple):
    """What the relay's operator allows, as of now."""

    limits: Limits
    disk_is_low: bool


class Relay:
    def __init__(self, store: Store, name: str, terms: Callable[[], RelayLimits]) -> None:
        self.store, self.name, self.terms = store, name, terms
        self.links: dict[bytes, Link] = {}

    def serves(self, tx: Transaction, key: bytes) -> Peer | None:
        peer = peers.by_key(tx.db, key)
        return peer if peer and peer.standing != peers.REFUSE else None


class Counter:
    """A relay's service to one peer, for as long as their link lasts."""

    def __init__(self, relay: Relay, peer: int, key: bytes, link: Link) -> None:
        self._relay, self._peer, self._key, self._link = relay, peer, key, link
        self._out: dict[int, int] = {}  # The size of each parcel that it has yet to confirm.
        self._roll: dict[str, list[bytes]] | None = None

    async def run(self) -> None:
        relay = self._relay
        relay.links[self._key] = self._link
        relay.store.touch(LINKS)
        try:
            async with trio.open_nursery() as tasks:
                await self._call_roll()
                tasks.start_soon(self._forward)
                while True:
                    await trio.sleep(ROLL_GAP)
                    await self._call_roll()
        finally:
            if relay.links.get(self._key) is self._link:
                del relay.links[self._key]
                relay.store.touch(LINKS)

    async def receive(self, frames: Sequence[Fields]) -> None:
        stored = []
        for each in frames:
            match each.get("type", str):
                case "whisper":
                    self._pass_on(each.key("to"), each.need("sealed", bytes))
                case "parcel" | "taken":
                    stored.append(each)
        if stored:
            await self._relay.store.run(partial(self._store, stored))

    def _pass_on(self, to: bytes, sealed: bytes) -> None:
        link = self._relay.links.get(to)
        # One peer must not be able to fill another's link until it is dropped.
        if link and self._roll and to in self._roll["online"] and link.unsent < WINDOW_BYTES:
            link.post({"type": "whispered", "from": self._key, "sealed": sealed[:WINDOW_BYTES]})

    def _store(self, frames: Sequence[Fields], tx: Transaction) -> None:
        for each in frames:
            if each.get("type", str) == "parcel":
                answer = {"type": "stored", "later": self._keep(tx, each)}
                tx.after_commit(partial(self._link.post, answer))
            else:
                numbers = each.each("numbers", int, WINDOW_PARCELS)
                spool.drop(tx, self._peer, [n for n in numbers if self._out.pop(n, None)])
                tx.touch(spool.topic(self._peer))

    def _keep(self, tx: Transaction, parcel: Fields) -> str | None:
        relay, terms = self._relay, self._relay.terms()
        slot, sealed = parcel.need("slot", str), parcel.need("sealed", bytes)
        if not _SLOT.fullmatch(slot) or not 0 < len(sealed) <= MAX_PARCEL:
            raise Malformed("A parcel has a bad slot or size.")
        to = relay.serves(tx, parcel.key("to"))
        if to is None or to.number == self._peer or not relay.serves(tx, self._key):
            return f"{relay.name} does not relay between these two nodes"
        if terms.disk_is_low:
            return f"the relay {relay.name}'s disk is nearly full"
        count, size = spool.usage(tx.db, self._peer, to.number, slot)
        too_large = count and size + len(sealed) > terms.limits.relayed_bytes_per_pair
        if count >= terms.limits.relayed_per_pair or too_large:
            return f"the relay {relay.name} is full of mail for {to.name}"
        keep = min(parcel.need("keep", float), terms.limits.lifetime)
        spool.put(tx, self._peer, to.number, slot, keep, sealed)
        return None

    async def _call_roll(self) -> None:
        """Tell the peer whom it can reach here, when that has changed."""

        def roll(tx: Transaction) -> dict[str, list[bytes]] | None:
            keys = peers.keys_not_refused(tx.db)
            others = [key for key in keys if key != self._key] if self._key in keys else []
            now = {"peers": others, "online": [key for key in others if key in self._relay.links]}
            return None if now == self._roll else now

        self._roll = await self._relay.store.until([LINKS, peers.CHANGED], roll)
        self._link.post({"type": "roll", **self._roll})

    async def _forward(self) -> None:
        store = self._relay.store
        await store.insist(partial(self._pick, 0, spool.RECEIPTS_SLOT))
        cursor = 0
        while True:
            pick = partial(self._pick, cursor, None)
            cursor = await store.until([spool.topic(self._peer)], pick)

    def _pick(self, after: int, slot: str | None, tx: Transaction) -> int | None:
        """Fill the window. Returns the number of the last parcel that went."""
        count, size, last = len(self._out), sum(self._out.values()), None
        for each in spool.waiting(tx.db, self._peer, after, slot):
            if count >= WINDOW_PARCELS or size >= WINDOW_BYTES:
                break
            if each.number not in self._out:
                tx.after_commit(partial(self._deliver, each, tx.now))
                count, size, last = count + 1, size + len(each.sealed), each.number
        return last

    def _deliver(self, kept: spool.Kept, now: float) -> None:
        self._out[kept.number] = len(kept.sealed)
        about = {"number": kept.number, "from": kept.origin, "age": now - kept.stored_at}
        self._link.post({"type": "delivery", **about, "sealed": kept.sealed})
