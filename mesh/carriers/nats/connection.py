"""A connection to a NATS server: what it takes to make one, and what the carrier sees of it."""

from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field
from ssl import SSLContext
from typing import NamedTuple, Protocol

from meshpost.errors import MeshpostError

ANSWER_TIMEOUT = 5  # Seconds for a server to answer.
QUICK = 0.5  # Seconds. While pieces pass in less than this, more may be under way at once.


class NatsAccess(NamedTuple):
    urls: tuple[str, ...]
    name: str  # Of the stream, and the first word of every subject.
    # These three are for a stream that does not exist yet.
    replicas: int
    size: int
    keep: float


@dataclass(frozen=True)
class Login:
    user: str | None = None
    password: str | None = field(default=None, repr=False)
    token: str | None = field(default=None, repr=False)
    seed: str | None = field(default=None, repr=False)
    jwt: str | None = field(default=None, repr=False)
    tls: SSLContext | None = None
    tls_first: bool = False  # The handshake comes before the server's greeting.

    def hidden_in(self, text: str) -> str:
        """A server's complaint may quote what it was sent."""
        for secret in filter(None, (self.password, self.token, self.seed, self.jwt)):
            text = text.replace(secret, "***")
        return text


class NatsLost(MeshpostError):
    """This connection is of no more use. The next one starts afresh."""


class Unanswered(NatsLost):
    """Nobody listens on that subject, or nobody answered in time."""


class NatsMessage(NamedTuple):
    subject: str
    data: bytes
    reply: str
    status: str | None  # Set in a notice from the server itself.
    description: str = ""  # Of that status.


class Inbox(Protocol):
    async def receive(self) -> NatsMessage: ...


class NatsConnection(Protocol):
    @property
    def max_payload(self) -> int: ...

    def publish(self, subject: str, data: bytes = b"", reply: str = "") -> None:
        """In order, and without waiting. It is dropped if too much is unsent."""

    async def request(self, subject: str, data: bytes = b"") -> bytes:
        """Raises Unanswered."""

    def subscribed(self, subject: str, room: int) -> AbstractAsyncContextManager[Inbox]:
        """What arrives while `room` bytes are unread is dropped."""
