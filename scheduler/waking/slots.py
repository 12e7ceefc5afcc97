"""Who goes first when more agents have signals than there are slots. No I/O."""

from collections.abc import Iterable
from typing import NamedTuple

AGEING = 8  # Seeing this many others start is worth one level of priority.


class Claim(NamedTuple):
    agent: str
    priority: int  # Of its most urgent signal.
    joined: int  # How many activations the node had started when it began to wait.
    signal: int
    interrupted: bool  # A P0 cancelled its last activation, whose slot is still its own.


def in_order(claims: Iterable[Claim]) -> list[Claim]:
    """`joined` grows for each newcomer, so an agent that waits long enough goes first."""
    return sorted(
        claims, key=lambda c: (not c.interrupted, c.joined + c.priority * AGEING, c.signal)
    )
