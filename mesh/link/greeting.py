"""How a link opens: the Noise handshake, then one `hello` each way."""

from collections import Counter
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import trio

from envelope.card import Card
from envelope.keys import Keys
from envelope.ports import Clock
from envelope.receipt import MAX_REASON
from mesh.link.link import Link
from mesh.link.noise_stream import secure
from mesh.peers.pairing import Admission
from meshpost.errors import Malformed, Refused
from meshpost.protocol.codec import Fields
from meshpost.units import LAST_TIME

VERSIONS = (1,)
DEADLINE = 10


class Greeted(NamedTuple):
    link: Link
    card: Card
    dialled: bool  # By this node.
    boot: bytes  # Differs each time that the other node starts.
    skew: float  # Its clock less ours.
    ticket_was_used: bool = False


class Greeter(NamedTuple):
    keys: Keys
    card: Card
    boot: bytes
    clock: Clock

    async def reach(self, transport: trio.abc.Stream, link_key: bytes) -> Link:
        """The handshake alone. Nothing of ours but a key is shown to the wrong node."""
        stream = await secure(transport, self.keys.link, initiator=True)
        if stream.remote_key != link_key:
            raise Refused("another node answers there")
        return Link(stream, self.clock)

    async def call(self, link: Link, link_key: bytes, secret: bytes | None) -> Greeted:
        await link.send(self._hello(secret=secret))
        answer = await link.receive()
        if answer.get("type", str) == "refusal":
            raise Refused(answer.need("reason", str)[:MAX_REASON] or "it gave no reason")
        greeted = self._read_hello(link, answer, link_key, dialled=True)
        link.trust()
        return greeted._replace(ticket_was_used=bool(answer.get("ticketWasUsed", bool)))

    async def answer(
        self,
        transport: trio.abc.Stream,
        admit: Callable[[Card, bytes | None], Awaitable[Admission]],
    ) -> Greeted:
        stream = await secure(transport, self.keys.link, initiator=False)
        link = Link(stream, self.clock)
        hello = await link.receive()
        try:
            greeted = self._read_hello(link, hello, stream.remote_key, dialled=False)
            admission = await admit(greeted.card, hello.get("secret", bytes))
        except Refused as refusal:
            await link.send({"type": "refusal", "reason": str(refusal)})
            raise
        await link.send(self._hello(ticketWasUsed=admission.ticket_was_used))
        link.trust()
        return greeted

    def _hello(self, **extra: object) -> dict[str, Any]:
        own = {"card": self.card.signed, "boot": self.boot, "time": self.clock.now()}
        return {"type": "hello", "versions": VERSIONS, **own, **extra}

    def _read_hello(self, link: Link, hello: Fields, link_key: bytes, dialled: bool) -> Greeted:
        if hello.get("type", str) != "hello":
            raise Malformed("The first frame is not a hello.")
        if not set(hello.each("versions", int)) & set(VERSIONS):
            raise Refused("The two nodes share no protocol version. Upgrade the older meshpost.")
        card = Card.verify(hello.need("card", bytes))
        # Cards are public. Only its owner can also complete a handshake with the key on it.
        if card.link_key != link_key:
            raise Malformed("The card is another node's.")
        skew = min(max(hello.need("time", float), 0), LAST_TIME) - self.clock.now()
        return Greeted(link, card, dialled, hello.need("boot", bytes), skew)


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
