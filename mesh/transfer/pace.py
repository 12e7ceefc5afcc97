"""How many bytes of chunks may be on the way. Rules only: no I/O, and the time is passed in.

Mail shares the connection, and waits behind whatever is queued in it. So the window is what the
route can carry, at the best rate lately seen, in two of its quickest round trips and a moment more.
The best rate and the quickest trip are not misled by a busy machine, as averages would be.
"""

from collections.abc import Callable
from typing import NamedTuple

from envelope.transfer import MAX_CHUNK
from meshpost.units import KIB, MIB

MIN_WINDOW, MAX_WINDOW = 64 * KIB, 8 * MIB
CHUNKS_IN_WINDOW = 4  # At least, so that both ends and the network all have work at once.
RATE_LASTS = 5  # Seconds, and up to as many again, for which a rate counts.

ChunkKey = tuple[str, int]  # Its message's id, and its offset.


class _Sent(NamedTuple):
    size: int
    at: float
    arrived_before: int  # The bytes that had arrived by then.


class Pace:
    def __init__(self, allowed_delay: float) -> None:
        """`allowed_delay` is the seconds that chunks may add to the time of other mail."""
        self._allowed_delay, self._window = allowed_delay, MIN_WINDOW
        self._quickest = {False: float("inf"), True: float("inf")}  # To the peer, and to a carrier.
        self._rates, self._rates_since = [0.0, 0.0], 0.0  # The best in the last period, and this.
        self._on_the_way: dict[ChunkKey, _Sent] = {}
        self._bytes = self._arrived = 0

    @property
    def next_size(self) -> int:
        """Of the chunk that may go now; 0 while none may."""
        size = min(self._window // CHUNKS_IN_WINDOW, MAX_CHUNK)
        return size if self._bytes + size <= self._window else 0

    def sent(self, key: ChunkKey, size: int, now: float) -> None:
        self._bytes += size - (self._on_the_way[key].size if key in self._on_the_way else 0)
        self._on_the_way[key] = _Sent(size, now, self._arrived)

    def arrived(self, key: ChunkKey, now: float, at_carrier: bool = False) -> None:
        if (sent := self._on_the_way.pop(key, None)) is None:
            return
        self._bytes, self._arrived = self._bytes - sent.size, self._arrived + sent.size
        taken = max(now - sent.at, 1e-6)
        quickest = self._quickest[at_carrier] = min(self._quickest[at_carrier], taken)
        if (age := now - self._rates_since) >= RATE_LASTS:
            self._rates, self._rates_since = [self._rates[1] * (age < 2 * RATE_LASTS), 0], now
        self._rates[1] = max(self._rates[1], (self._arrived - sent.arrived_before) / taken)
        fitting = int(max(self._rates) * (2 * quickest + self._allowed_delay))
        # It grows step by step, since a rate from a short burst may be far too high.
        self._window = max(min(fitting, self._window + sent.size, MAX_WINDOW), MIN_WINDOW)

    def waiting(self, matches: Callable[[ChunkKey], bool]) -> list[ChunkKey]:
        return list(filter(matches, self._on_the_way))

    def forget(self, message_id: str) -> None:
        """No word will come of that message's chunks."""
        for key in self.waiting(lambda key: key[0] == message_id):
            self._bytes -= self._on_the_way.pop(key).size
