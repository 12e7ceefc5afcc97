"""Being a relay: storing sealed parcels for one peer from another. One hop, so nothing loops."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import trio

from envelope.frames import (
    Delivery,
    Directory,
    KeepaliveFromRelay,
    KeepaliveToRelay,
    Parcel,
    Stored,
    Taken,
    ToRelay,
)
from envelope.limits import Limits
from envelope.ports import Store, Transaction
from mesh.carriers import spool
from mesh.link.link import Link
from mesh.peers import peers
from mesh.peers.peers import Peer
from meshpost.units import MIB

WINDOW_PARCELS = 256
WINDOW_BYTES = 4 * MIB
FILES_WINDOW_BYTES = MIB  # Mail waits behind no more than this of files.
MAX_CHUNKS = 100_000  # From one peer for another.
DIRECTORY_GAP = 0.05  # Seconds between two directories at least.
LINKS = "relay links"  # Topic.


class RelayLimits(NamedTuple):
    """What the relay's operator allows, as of now."""

    limits: Limits
    disk_is_low: bool


class Relay:
    def __init__(self, store: Store, name: str, limits: Callable[[], RelayLimits]) -> None:
        self.store, self.name, self.limits = store, name, limits
        self.links: dict[bytes, Link] = {}

    def serves(self, tx: Transaction, key: bytes) -> Peer | None:
        peer = peers.by_key(tx.db, key)
        return peer if peer and peer.standing != peers.REFUSE else None


class RelaySession:
    """A relay's service to one peer, for as long as their link lasts."""

    def __init__(self, relay: Relay, peer: int, key: bytes, link: Link) -> None:
        self._relay, self._peer, self._key, self._link = relay, peer, key, link
        self._unconfirmed: dict[int, int] = {}  # The size of each parcel sent and not yet taken.
        self._directory: Directory | None = None

    async def run(self) -> None:
        relay = self._relay
        relay.links[self._key] = self._link
        relay.store.touch(LINKS)
        try:
            async with trio.open_nursery() as tasks:
                await self._send_directory()
                tasks.start_soon(self._forward)
                while True:
                    await trio.sleep(DIRECTORY_GAP)
                    await self._send_directory()
        finally:
            if relay.links.get(self._key) is self._link:
                del relay.links[self._key]
                relay.store.touch(LINKS)

    async def receive(self, frames: Sequence[ToRelay]) -> None:
        to_store = []
        for frame in frames:
            if isinstance(frame, KeepaliveToRelay):
                self._pass_on(frame.to, frame.sealed)
            else:
                to_store.append(frame)
        if to_store:
            await self._relay.store.run(partial(self._store, to_store))

    def _pass_on(self, to: bytes, sealed: bytes) -> None:
        link = self._relay.links.get(to)
        is_listed = self._directory is not None and to in self._directory.online
        # One peer must not be able to fill another's link until it is dropped.
        if link and is_listed and link.unsent < WINDOW_BYTES:
            link.send(KeepaliveFromRelay(self._key, sealed[:WINDOW_BYTES]))

    def _store(self, frames: Sequence[Parcel | Taken], tx: Transaction) -> None:
        for frame in frames:
            match frame:
                case Parcel():
                    tx.after_commit(partial(self._link.send, Stored(self._spool(tx, frame))))
                case Taken(numbers):
                    spool.drop(
                        tx, self._peer, [n for n in numbers if self._unconfirmed.pop(n, None)]
                    )
                    tx.touch(spool.topic(self._peer))

    def _spool(self, tx: Transaction, parcel: Parcel) -> str | None:
        """Why not, if it was not stored."""
        relay, slot, sealed = self._relay, parcel.slot, parcel.sealed
        limits, disk_is_low = relay.limits()
        to = relay.serves(tx, parcel.to)
        if to is None or to.number == self._peer or not relay.serves(tx, self._key):
            return f"{relay.name} does not relay between these two nodes"
        if disk_is_low:
            return f"the relay {relay.name}'s disk is nearly full"
        count, size = spool.usage(tx.db, self._peer, to.number, slot)
        if slot.startswith(spool.CHUNK_SLOT):
            if count >= MAX_CHUNKS or (
                count and size + len(sealed) > limits.relayed_files_per_pair
            ):
                return f"the relay {relay.name} is full of files for {to.name}"
        elif count >= limits.relayed_per_pair or (
            count and size + len(sealed) > limits.relayed_bytes_per_pair
        ):
            return f"the relay {relay.name} is full of mail for {to.name}"
        keep = min(parcel.keep, limits.lifetime)
        spool.put(tx, self._peer, to.number, slot, keep, sealed)
        return None

    async def _send_directory(self) -> None:
        """Tell the peer whom it can reach here, when that has changed."""

        def changed_directory(tx: Transaction) -> Directory | None:
            keys = peers.keys_not_refused(tx.db)
            others = [key for key in keys if key != self._key] if self._key in keys else []
            now = Directory(others, [key for key in others if key in self._relay.links])
            return None if now == self._directory else now

        self._directory = await self._relay.store.until([LINKS, peers.CHANGED], changed_directory)
        self._link.send(self._directory)

    async def _forward(self) -> None:
        store = self._relay.store

        async def forward(slots: str, window: int) -> None:
            cursor = 0
            while True:
                pick = partial(self._pick, cursor, slots, window)
                cursor = await store.until([spool.topic(self._peer)], pick)

        await store.insist(partial(self._pick, 0, spool.RECEIPTS_SLOT, WINDOW_BYTES))
        async with trio.open_nursery() as tasks:
            tasks.start_soon(forward, f"[^{spool.FILES_SLOT}]*", WINDOW_BYTES)
            await forward(f"{spool.FILES_SLOT}*", FILES_WINDOW_BYTES)

    def _pick(self, after: int, slots: str, window: int, tx: Transaction) -> int | None:
        """Fill the window. Returns the number of the last parcel that went."""
        count, size, last = len(self._unconfirmed), sum(self._unconfirmed.values()), None
        for each in spool.waiting(tx.db, self._peer, after, slots):
            if count >= WINDOW_PARCELS or size >= window:
                break
            if each.number not in self._unconfirmed:
                tx.after_commit(partial(self._deliver, each, tx.now))
                count, size, last = count + 1, size + len(each.sealed), each.number
        return last

    def _deliver(self, parcel: spool.SpooledParcel, now: float) -> None:
        number, origin, stored_at, sealed = parcel
        self._unconfirmed[number] = len(sealed)
        self._link.send(Delivery(number, origin, now - stored_at, sealed))
