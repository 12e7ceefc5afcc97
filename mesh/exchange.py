"""All that passes over one link: the peer's own envelopes, and parcels to and from others."""

from contextlib import ExitStack

import trio

from envelope.envelopes import Envelope, EnvelopeCodec, Statuses
from envelope.frames import Copied, Directory, FromRelay, Sealed, ToRelay
from envelope.ports import Transaction
from envelope.status import OWN_STATUS, StatusNews
from mesh import receiver
from mesh.carriers.relay_client import RelayCarrier
from mesh.carriers.relay_server import Relay, RelaySession
from mesh.delivery.transmitter import SendEnvelope, Transmitter
from mesh.link.greeting import Greeted
from mesh.peers import presence
from mesh.ports import Inbound
from mesh.this_node import ThisNode
from mesh.transfer.sender import FileRoute, FileSender


async def exchange(
    this_node: ThisNode,
    number: int,
    name: str,
    greeted: Greeted,
    relay: Relay | None,
    inbound: Inbound,
) -> None:
    """Until the link ends, which raises."""
    link, key, clock = greeted.link, greeted.card.key, this_node.clock
    codec = EnvelopeCodec(this_node.keys, this_node.card, greeted.card, name)

    def send(envelope: Envelope) -> None:
        link.send(Sealed(codec.seal(envelope, clock.now())))

    transmitter = Transmitter(this_node.store, this_node.local_mail, number, send)
    files = FileSender(this_node, number, transmitter, FileRoute(lambda each, *_: send(each)))
    senders = receiver.Senders(transmitter, files)
    session = relay and RelaySession(relay, number, key, link)
    carrier = None  # Until the peer sends a directory, which shows that it relays.
    async with trio.open_nursery() as tasks:
        tasks.start_soon(link.run)
        tasks.start_soon(_announce_agents, this_node, key, send)
        tasks.start_soon(transmitter.run)
        tasks.start_soon(files.run)
        if session:
            tasks.start_soon(session.run)
        with ExitStack() as stack:
            while True:
                frames = await link.receive_all()
                opened = (codec.open(f.sealed, clock.now()) for f in frames if type(f) is Sealed)
                if envelopes := [each for each in opened if each is not None]:
                    await receiver.receive(this_node, key, envelopes, senders, send)
                if any(type(each) is Copied for each in frames):
                    this_node.copies.note_own(name)
                if carrier is None and any(isinstance(each, Directory) for each in frames):
                    carrier = RelayCarrier(name, greeted, this_node.carriers, inbound)
                    stack.enter_context(this_node.carriers.connected(carrier))
                if session:
                    await session.receive([each for each in frames if isinstance(each, ToRelay)])
                if carrier:
                    await carrier.receive([each for each in frames if isinstance(each, FromRelay)])


async def _announce_agents(this_node: ThisNode, key: bytes, send: SendEnvelope) -> None:
    """All of them first, then each change."""
    told: int | None = None

    def look(tx: Transaction) -> StatusNews | None:
        return presence.news_for(tx.db, this_node.local_mail.status_news, key, told)

    while True:
        news = await this_node.store.until([OWN_STATUS], look)
        told = news.revision
        send(Statuses(news.whole, news.agents))
