"""How long what a sentinel watches has stayed the same, for `--stall`. No I/O.

It is counted by trio's clock, which stops while the machine sleeps, as the log's writer does. It
is stored as a wall time, so that it goes on while the node is down, and into a successor.
"""

from typing import Any

import trio

from envelope.ports import Clock
from meshpost.errors import BadInput
from meshpost.units import exact_duration

DRIFT = 1  # Seconds by which the two clocks may part before the stored time is put right.

_QUIET = "quiet"  # In memory: the last version that was seen, and since when.


class Silence:
    def __init__(self, memory: dict[str, Any], clock: Clock) -> None:
        self._memory, self._clock = memory, clock
        _, since = memory.get(_QUIET) or (None, clock.now())
        self._began = trio.current_time() - max(clock.now() - since, 0)

    @property
    def seconds(self) -> float:
        return trio.current_time() - self._began

    def note(self, version: list[Any]) -> None:
        """A change counts from when it is seen: a file's own time may be another machine's."""
        known, since = self._memory.get(_QUIET) or (None, 0)
        if version != known:
            self._began = trio.current_time()
        began = self._clock.now() - self.seconds
        if version != known or abs(began - since) > DRIFT:
            self._memory[_QUIET] = [version, began]


def check_room(stall: float, lifetime: float, rearm: int) -> None:
    if stall >= (whole := lifetime * (rearm + 1)):
        raise BadInput(
            f"A stall of {exact_duration(stall)} could never be seen, because the sentinel ends "
            f"after {exact_duration(whole)}. Give a --for that is as long as the work may take."
        )
