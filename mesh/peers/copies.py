"""Two running copies of one home: how a peer can tell, and what each side is told."""

import logging
from typing import NamedTuple

import trio

TWO_COPIES = "Two copies of"  # Every warning has these words, so that `doctor` knows one.
ADVICE = "Stop one with `meshpost down`. If both are wanted, give one a new home with `init`."
# Seconds after the last sign. A copy that is turned away calls again within half of this.
LASTS = 60
MAX_STARTS = 8  # That are remembered of one peer.

log = logging.getLogger(__name__)


class _Start(NamedTuple):
    first_linked: float  # It was running before this,
    last_greeted: float  # and still running after this.


class Starts:
    """The starts of one peer that we have linked with, each known by its card's time. No I/O."""

    def __init__(self) -> None:
        self._starts: dict[float, _Start] = {}  # The latest link's comes last.
        self._copied_at = -float("inf")

    def linked(self, issued: float, greeted: float, now: float) -> bool:
        """True if this proves two copies: each of two starts was alive after the other began.

        A restart or a move never does, however late the old start's last greeting is read.
        """
        before = next(reversed(self._starts.items()), None)
        known = self._starts.pop(issued, None)
        own = self._starts[issued] = _Start(known.first_linked if known else now, greeted)
        if len(self._starts) > MAX_STARTS:
            del self._starts[next(iter(self._starts))]
        if before is None or before[0] == issued:
            return False
        other = before[1]
        if overlap := greeted > other.first_linked and other.last_greeted > own.first_linked:
            self._copied_at = now
        return overlap

    def turns_away(self, issued: float, linked: float, now: float) -> bool:
        """Of two copies the one that started first is kept, so that all peers choose alike."""
        if is_turned_away := now - self._copied_at < LASTS and issued > linked:
            self._copied_at = now
        return is_turned_away


class Copies:
    """The warnings that are in force, about peers and about this node."""

    def __init__(self, own_name: str) -> None:
        self._own_name = own_name
        self._warnings: dict[str | None, tuple[float, str]] = {}  # By the peer that each is for.
        self._own_until = -float("inf")

    @property
    def is_copied(self) -> bool:
        """Whether this node is one of two."""
        return trio.current_time() < self._own_until

    def note_peer(self, name: str) -> None:
        self._note(name, describe(name, "Its mail goes to only one of them."))

    def note_own(self, witness: str | None) -> None:
        """`witness` is the peer that says so; None if the two have met on NATS."""
        self._own_until = trio.current_time() + LASTS
        how = f"{witness} sees both" if witness else "Both use NATS"
        self._note(witness, describe(self._own_name, f"{how}, and this is one of them."))

    def warning(self, peer: str) -> str | None:
        return self._in_force(peer) or self._in_force(None)

    def _in_force(self, peer: str | None) -> str | None:
        until, text = self._warnings.get(peer, (-float("inf"), None))
        return text if trio.current_time() < until else None

    def _note(self, peer: str | None, text: str) -> None:
        if not self._in_force(peer):
            log.warning("%s %s", text, ADVICE)
        self._warnings[peer] = trio.current_time() + LASTS, text


def describe(name: str, outcome: str) -> str:
    return f"{TWO_COPIES} {name}'s home are running. {outcome}"
