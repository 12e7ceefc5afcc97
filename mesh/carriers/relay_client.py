"""A linked peer as a carrier, once it has said that it relays."""

from collections import OrderedDict, deque
from collections.abc import Sequence

from envelope.receipt import MAX_REASON
from mesh.carriers.carrier import Addressee, Carriers, Parcel, Stored
from mesh.carriers.relay_server import WINDOW_BYTES, WINDOW_PARCELS
from mesh.link.link import Link
from mesh.peers.peers import MAX_PEERS
from meshpost.errors import Malformed
from meshpost.protocol.codec import Fields

MAX_QUEUED = 4 * MAX_PEERS  # Parcels. Only a relay that never answers lets them pile up.


class RelayCarrier:
    def __init__(self, name: str, link: Link, carriers: Carriers, addressee: Addressee) -> None:
        self.name, self._link, self._carriers, self._addressee = name, link, carriers, addressee
        self._peers: set[bytes] = set()
        self._online: set[bytes] = set()
        self._queued: OrderedDict[tuple[bytes, str], tuple[Parcel, Stored | None]] = OrderedDict()
        self._unanswered: deque[tuple[int, Stored | None]] = deque()  # It answers in order.
        self._bytes = 0

    def reaches(self, key: bytes) -> bool:
        return key in self._peers

    def sees(self, key: bytes) -> bool:
        return key in self._online

    def hand(self, parcel: Parcel, stored: Stored | None = None) -> None:
        if len(self._queued) >= MAX_QUEUED:
            self._link.drop("it does not answer for the parcels that it is handed")
            return
        # Slots count here too, or each new round would add to what a slow relay has yet to take.
        _, replaced = self._queued.pop((parcel.to, parcel.slot), (None, None))
        self._queued[parcel.to, parcel.slot] = parcel, stored
        if replaced:
            replaced(f"the relay {self.name} is slow to take mail")
        self._send()

    def whisper(self, to: bytes, sealed: bytes) -> None:
        if self._link.unsent < 2 * WINDOW_BYTES:
            self._link.post({"type": "whisper", "to": to, "sealed": sealed})

    async def receive(self, frames: Sequence[Fields]) -> None:
        taken = []
        for each in frames:
            match each.get("type", str):
                case "roll":
                    self._peers = set(each.each("peers", bytes, MAX_PEERS))
                    self._online = set(each.each("online", bytes, MAX_PEERS))
                    self._carriers.note_change()
                case "stored":
                    self._answered(each.get("later", str))
                case "whispered":
                    sealed = each.need("sealed", bytes)
                    await self._addressee.take_whisper(self, each.key("from"), sealed)
                case "delivery":
                    sealed, age = each.need("sealed", bytes), each.need("age", float)
                    await self._addressee.take_parcel(self, each.key("from"), sealed, age)
                    taken.append(each.need("number", int))
        for start in range(0, len(taken), WINDOW_PARCELS):
            self._link.post({"type": "taken", "numbers": taken[start : start + WINDOW_PARCELS]})

    def _answered(self, why_not: str | None) -> None:
        if not self._unanswered:
            raise Malformed("It answered for a parcel that it was not handed.")
        size, stored = self._unanswered.popleft()
        self._bytes -= size
        if stored:
            stored(why_not[:MAX_REASON] if why_not else None)
        self._send()

    def _send(self) -> None:
        while (
            self._queued and self._bytes < WINDOW_BYTES and len(self._unanswered) < WINDOW_PARCELS
        ):
            _, (parcel, stored) = self._queued.popitem(last=False)
            self._unanswered.append((len(parcel.sealed), stored))
            self._bytes += len(parcel.sealed)
            self._link.post({"type": "parcel", **parcel._asdict()})
