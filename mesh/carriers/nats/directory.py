"""Which nodes use NATS. A peer that does not must keep its other routes. No I/O."""

from collections.abc import Callable, Iterable

from mesh.carriers.nats.stream import MAX_DIRECTORY

HERE, GONE = b"+", b"-"  # Followed by a key, on the directory's subject.


class NatsDirectory:
    """None of it is proved. At worst it makes a node try a route that leads nowhere."""

    def __init__(self, on_change: Callable[[], None]) -> None:
        self._on_change = on_change
        self._members: set[bytes] = set()
        self._gone: set[bytes] = set()

    def has(self, key: bytes) -> bool:
        """A directory that was flooded must not shut out those who come later."""
        return key in self._members or len(self._members) >= MAX_DIRECTORY

    def has_gone(self, key: bytes) -> bool:
        return key in self._gone

    def reconnected(self) -> None:
        """Any of them may have come back meanwhile."""
        self._gone.clear()

    def add(self, keys: Iterable[bytes]) -> None:
        before = len(self._members)
        self._members.update(key for key in keys if not self.has(key))
        if len(self._members) != before:
            self._on_change()

    def heard_from(self, key: bytes) -> None:
        self.add([key])
        if key in self._gone:
            self._gone.remove(key)
            self._on_change()

    def hear(self, announcement: bytes) -> None:
        says, key = announcement[:1], announcement[1:]
        if says == HERE and len(key) == 32:
            self.heard_from(key)
        elif says == GONE and key in self._members and key not in self._gone:
            self._gone.add(key)
            self._on_change()
