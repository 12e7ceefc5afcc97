"""A linked peer as a carrier, once it has said that it relays."""

from collections import OrderedDict, deque
from collections.abc import Sequence

from envelope.frames import (
    MAX_PEERS,
    MAX_TAKEN,
    Delivery,
    Directory,
    FromRelay,
    KeepaliveFromRelay,
    KeepaliveToRelay,
    Parcel,
    Stored,
    Taken,
)
from mesh.carriers.relay_server import WINDOW_BYTES, WINDOW_PARCELS
from mesh.link.greeting import Greeted
from mesh.ports import Inbound, OnStored
from mesh.this_node import Carriers
from meshpost.errors import Malformed
from meshpost.protocol.codec import MAX_WHOLE
from meshpost.protocol.features import FILES
from meshpost.units import MIB

MAX_QUEUED = 4 * MAX_PEERS  # Parcels. Only a relay that never answers lets them pile up.
# A relay that knows files has a quota for them. An older one counts them against its 256 MiB.
OLD_RELAY_ROOM = 224 * MIB


class RelayCarrier:
    def __init__(self, name: str, relay: Greeted, carriers: Carriers, inbound: Inbound) -> None:
        self.name, self._link, self._carriers, self._inbound = name, relay.link, carriers, inbound
        self.file_room = MAX_WHOLE if FILES in relay.card.features else OLD_RELAY_ROOM
        self._peers: set[bytes] = set()
        self._online: set[bytes] = set()
        self._queued: OrderedDict[tuple[bytes, str], tuple[Parcel, OnStored | None]] = OrderedDict()
        self._unanswered: deque[tuple[int, OnStored | None]] = deque()  # It answers in order.
        self._bytes = 0

    def reaches(self, key: bytes) -> bool:
        return key in self._peers

    def sees(self, key: bytes) -> bool:
        return key in self._online

    def submit(self, parcel: Parcel, stored: OnStored | None = None) -> None:
        if len(self._queued) >= MAX_QUEUED:
            self._link.drop("it does not answer for the parcels that it is handed")
            return
        # Slots count here too, or each new attempt would add to what a slow relay has yet to take.
        _, replaced = self._queued.pop((parcel.to, parcel.slot), (None, None))
        self._queued[parcel.to, parcel.slot] = parcel, stored
        if replaced:
            replaced(f"the relay {self.name} is slow to take mail")
        self._send()

    def send_keepalive(self, to: bytes, sealed: bytes) -> None:
        if self._link.unsent < 2 * WINDOW_BYTES:
            self._link.send(KeepaliveToRelay(to, sealed))

    async def receive(self, frames: Sequence[FromRelay]) -> None:
        taken = []
        for frame in frames:
            match frame:
                case Directory(peers, online):
                    self._peers, self._online = set(peers), set(online)
                    self._carriers.note_change()
                case Stored(why_not):
                    self._answered(why_not)
                case KeepaliveFromRelay(origin, sealed):
                    await self._inbound.take_keepalive(origin, sealed)
                case Delivery(number, origin, age, sealed):
                    await self._inbound.take_parcel(self, origin, sealed, age)
                    taken.append(number)
        for start in range(0, len(taken), MAX_TAKEN):
            self._link.send(Taken(taken[start : start + MAX_TAKEN]))

    def _answered(self, why_not: str | None) -> None:
        if not self._unanswered:
            raise Malformed("It answered for a parcel that it was not handed.")
        size, stored = self._unanswered.popleft()
        self._bytes -= size
        if stored:
            stored(why_not)
        self._send()

    def _send(self) -> None:
        while (
            self._queued and self._bytes < WINDOW_BYTES and len(self._unanswered) < WINDOW_PARCELS
        ):
            _, (parcel, stored) = self._queued.popitem(last=False)
            self._unanswered.append((len(parcel.sealed), stored))
            self._bytes += len(parcel.sealed)
            self._link.send(parcel)
