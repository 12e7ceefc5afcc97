"""One connection to one NATS server, as the rest of the carrier sees it from trio."""

from contextlib import AbstractAsyncContextManager
from typing import NamedTuple, Protocol

from meshpost.errors import MeshpostError

ANSWER_TIMEOUT = 5  # Seconds for a server to answer.


class BrokerLost(MeshpostError):
    """This connection is of no more use. The next one starts afresh."""


class Unanswered(BrokerLost):
    """Nobody listens on that subject, or nobody answered in time."""


class Heard(NamedTuple):
    subject: str
    data: bytes
    reply: str
    status: str | None  # Set in a notice from the server itself.


class Inbox(Protocol):
    async def receive(self) -> Heard: ...


class NatsConnection(Protocol):
    @property
    def max_payload(self) -> int: ...

    def publish(self, subject: str, data: bytes = b"", reply: str = "") -> None:
        """In order, and without waiting. It is dropped if too much is unsent."""

    async def request(self, subject: str, data: bytes = b"") -> bytes:
        """Raises Unanswered."""

    def subscribed(self, subject: str, room: int) -> AbstractAsyncContextManager[Inbox]:
        """What arrives while `room` bytes are unread is dropped."""
