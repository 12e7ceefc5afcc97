"""How many bytes of chunks may be on the way. Rules only: no I/O, and the time is passed in.

Mail shares the connection, and waits behind whatever is queued in it. So the window grows while
chunks come through about as fast as on an empty route, and shrinks once they queue.
"""

from collections.abc import Callable

from envelope.transfer import MAX_CHUNK
from meshpost.units import KIB, MIB

MIN_WINDOW, MAX_WINDOW = 64 * KIB, 8 * MIB
CHUNKS_IN_WINDOW = 4  # At least, so that both ends and the network all have work at once.

ChunkKey = tuple[str, int]  # Its message's id, and its offset.


class Pace:
    def __init__(self, allowed_delay: float) -> None:
        """`allowed_delay` is the seconds that chunks may add to the time of other mail."""
        self._allowed_delay = allowed_delay
        self._window, self._quickest = MIN_WINDOW, float("inf")
        self._on_the_way: dict[ChunkKey, tuple[int, float]] = {}
        self._bytes = 0

    @property
    def next_size(self) -> int:
        """Of the chunk that may go now; 0 while none may."""
        size = min(self._window // CHUNKS_IN_WINDOW, MAX_CHUNK)
        return size if self._bytes + size <= self._window else 0

    def sent(self, key: ChunkKey, size: int, now: float) -> None:
        self._bytes += size - self._on_the_way.get(key, (0, 0))[0]
        self._on_the_way[key] = size, now

    def arrived(self, key: ChunkKey, now: float) -> None:
        if key not in self._on_the_way:
            return
        size, sent_at = self._on_the_way.pop(key)
        self._bytes -= size
        self._quickest = min(self._quickest, taken := now - sent_at)
        is_queuing = taken > 1.5 * self._quickest + self._allowed_delay
        grown = self._window + (-size if is_queuing else size) // 4
        self._window = min(max(grown, MIN_WINDOW), MAX_WINDOW)

    def waiting(self, matches: Callable[[ChunkKey], bool]) -> list[ChunkKey]:
        return list(filter(matches, self._on_the_way))

    def forget(self, message_id: str) -> None:
        """No word will come of that message's chunks."""
        for key in self.waiting(lambda key: key[0] == message_id):
            self._bytes -= self._on_the_way.pop(key)[0]
