"""How a link opens: the Noise handshake, then one `hello` each way, within limits."""

from collections import Counter
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

import trio

from envelope.card import Card
from envelope.frames import VERSIONS, Hello, Refusal
from envelope.keys import Keys
from envelope.ports import Clock
from mesh.link.link import Link
from mesh.link.noise_stream import secure
from mesh.peers.pairing import Admission
from meshpost.errors import Malformed, Refused

DEADLINE = 10
MAX_STRANGERS = 128


class Greeted(NamedTuple):
    """A link whose other end has proved who it is."""

    link: Link
    card: Card
    dialled: bool  # By this node.
    boot: bytes  # Differs each time that the other node starts.
    skew: float  # Its clock less ours.
    began: float  # By trio's clock. The other node has shown that it was alive after this.
    ticket_was_used: bool = False
    over_ssh: bool = False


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
        began = trio.current_time()
        await link.send_greeting(self._hello(secret=secret))
        answer = await link.receive_greeting()
        if isinstance(answer, Refusal):
            raise Refused(answer.reason or "it gave no reason")
        greeted = self._check_hello(link, answer, link_key, began, dialled=True)
        link.trust()
        return greeted._replace(ticket_was_used=answer.ticket_was_used)

    async def answer(
        self,
        transport: trio.abc.Stream,
        admit: Callable[[Card, bytes | None], Awaitable[Admission]],
    ) -> Greeted:
        began = trio.current_time()
        stream = await secure(transport, self.keys.link, initiator=False)
        link = Link(stream, self.clock)
        try:
            hello = await link.receive_greeting()
            if not isinstance(hello, Hello):
                raise Malformed("The first frame is not a hello.")
            greeted = self._check_hello(link, hello, stream.remote_key, began, dialled=False)
            admission = await admit(greeted.card, hello.secret)
        except Refused as refusal:
            await link.send_greeting(Refusal(str(refusal)))
            raise
        await link.send_greeting(self._hello(ticket_was_used=admission.ticket_was_used))
        link.trust()
        return greeted

    def _hello(self, secret: bytes | None = None, ticket_was_used: bool = False) -> Hello:
        now = self.clock.now()
        return Hello(VERSIONS, self.card.signed, self.boot, now, secret, ticket_was_used)

    def _check_hello(
        self, link: Link, hello: Hello, link_key: bytes, began: float, dialled: bool
    ) -> Greeted:
        card = Card.verify(hello.card)
        # Cards are public. Only its owner can also complete a handshake with the key on it.
        if card.link_key != link_key:
            raise Malformed("The card is another node's.")
        return Greeted(link, card, dialled, hello.boot, hello.time - self.clock.now(), began)


class Strangers:
    """The callers that have yet to finish their greeting.

    At the limit an old one is closed, not the new one, so that idle callers cannot lock a peer out.
    """

    def __init__(self) -> None:
        self._hosts: dict[trio.CancelScope, str] = {}

    @contextmanager
    def greeting(self, host: str) -> Iterator[None]:
        """The block is left quietly at the deadline, or when its place is needed."""
        if len(self._hosts) >= MAX_STRANGERS:
            [(busiest, _)] = Counter(self._hosts.values()).most_common(1)
            oldest = next(scope for scope, at in self._hosts.items() if at == busiest)
            del self._hosts[oldest]
            oldest.cancel()
        with trio.move_on_after(DEADLINE) as scope:
            self._hosts[scope] = host
            try:
                yield
            finally:
                self._hosts.pop(scope, None)
