"""Capped exponential backoff."""

from typing import NamedTuple


class Backoff(NamedTuple):
    first: float
    factor: float
    cap: float

    def delay(self, failures: int, jitter: float = 1) -> float:
        """The pause after `failures` in a row. `jitter`, from 0 to 1, takes off up to half."""
        try:
            full = min(self.first * float(self.factor) ** max(failures - 1, 0), self.cap)
        except OverflowError:
            full = self.cap
        return full * (1 + jitter) / 2
