"""One message's files on one route: when they are offered, and which chunk is next. No I/O."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice

from envelope.files import Layout
from envelope.ranges import NOTHING, Range, Ranges
from envelope.transfer import MAX_CHUNK_FILES
from mesh.delivery.window import Waiting
from mesh.transfer.transfers import Transfer
from meshpost.units import MIB

WORTH_A_WAIT = MIB  # A blob this large is not sent for two messages at once.


@dataclass(eq=False)
class Upload:
    row: Waiting
    layout: Layout
    transfer: Transfer
    expires_at: float
    offer_at: float | None = 0  # When the next offer is due; None once it is made.
    deferrals: int = 0
    is_wanted: bool = False  # The peer has answered this offer, and asks for chunks.
    is_whole: bool = False
    sent: Ranges = NOTHING  # Since this offer.

    def carried_by(self, carrier: str | None) -> Ranges:
        return self.transfer.carried if carrier == self.transfer.carrier else NOTHING

    def ahead(self, carrier: str | None) -> int:
        """The bytes that have left, and are not acked."""
        acked = self.transfer.acked
        return acked.union(self.sent, self.carried_by(carrier)).size - acked.size

    def is_across(self, carrier: str | None, is_away: bool) -> bool:
        """Whether its letter may follow. A carrier keeps the order, so it need not wait."""
        if self.is_whole or carrier is None or not self.may_send(is_away):
            return self.is_whole
        return self.transfer.acked.union(self.carried_by(carrier)).size == self.layout.size

    def may_send(self, is_away: bool) -> bool:
        """A peer that is away cannot ask, so its files are left with the carrier unasked."""
        return self.offer_at is None and not self.is_whole and (self.is_wanted or is_away)

    def next_chunk(self, carrier: str | None, most: int) -> Range | None:
        gone = self.transfer.acked.union(self.sent, self.carried_by(carrier))
        for start, end in gone.gaps(0, self.layout.size):
            spans = islice(self.layout.spans(start, min(end, start + most)), MAX_CHUNK_FILES)
            return start, start + sum(each.size for each in spans)
        return None

    @property
    def large_blobs(self) -> set[str]:
        return {blob for blob, size in self.layout.sizes.items() if size >= WORTH_A_WAIT}


def to_offer(active: Sequence[Upload], now: float) -> list[Upload]:
    """Those that are due. One waits for one ahead that brings the same blob, and so skips it."""
    due = [each for each in active if each.offer_at is not None and each.offer_at <= now]
    if not due:
        return []
    coming: set[str] = set()
    chosen, held_back = [], set()
    for upload in active:
        blobs, lane = upload.large_blobs, upload.row.lane
        if upload.offer_at is None:
            coming |= blobs
        elif upload.offer_at > now or lane in held_back or not coming.isdisjoint(blobs):
            held_back.add(lane)
        else:
            chosen.append(upload)
            coming |= blobs
    return chosen
