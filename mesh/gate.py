"""The cap on connections that have not yet proved a key."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

import trio

from mesh.greeting import DEADLINE

MAX_STRANGERS = 128


class Gate:
    """A full gate evicts rather than refuses, so that idle strangers cannot lock a peer out."""

    def __init__(self) -> None:
        self._strangers: dict[trio.CancelScope, str] = {}

    @contextmanager
    def stranger(self, host: str) -> Iterator[None]:
        """The block is left quietly at the deadline, or when its place is needed."""
        if len(self._strangers) >= MAX_STRANGERS:
            [(busiest, _)] = Counter(self._strangers.values()).most_common(1)
            oldest = next(scope for scope, at in self._strangers.items() if at == busiest)
            del self._strangers[oldest]
            oldest.cancel()
        with trio.move_on_after(DEADLINE) as scope:
            self._strangers[scope] = host
            try:
                yield
            finally:
                self._strangers.pop(scope, None)
