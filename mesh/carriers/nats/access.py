"""What it takes to use a NATS cluster: where it is, how to get in, and what to keep there."""

from dataclasses import dataclass, field
from ssl import SSLContext
from typing import NamedTuple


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

    def hidden_in(self, text: str) -> str:
        """A server's complaint may quote what it was sent."""
        for secret in filter(None, (self.password, self.token, self.seed, self.jwt)):
            text = text.replace(secret, "***")
        return text
