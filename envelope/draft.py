"""A message that its node has yet to address and store."""

from typing import NamedTuple

from envelope.message import MESSAGE, Chain, Message
from envelope.priority import Priority


class Draft(NamedTuple):
    sender: str  # A local part.
    to: str | None  # As typed. None is the sender of `answers`.
    body: str
    priority: int = Priority.P3
    kind: str = MESSAGE
    answers: Message | None = None
    ttl: float | None = None
    data: str | None = None  # JSON text.
    chain: Chain | None = None
    automatic: bool = False
    activation: str | None = None  # The one whose effect it is.
