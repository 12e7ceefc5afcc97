"""All that passes over one link: the peer's own envelopes, and parcels to and from others."""

from collections.abc import Mapping
from contextlib import ExitStack
from typing import Any

import trio

from envelope.sealing import Seal
from mesh.carriers.carrier import Addressee
from mesh.carriers.relay_client import RelayCarrier
from mesh.carriers.relay_server import Counter, Relay
from mesh.delivery import receiver
from mesh.delivery.transmitter import Transmitter
from mesh.link.greeting import Greeted
from mesh.peers.presence import announce
from mesh.this_node import ThisNode


async def exchange(
    this_node: ThisNode,
    number: int,
    name: str,
    greeted: Greeted,
    relay: Relay | None,
    addressee: Addressee,
) -> None:
    """Until the link ends, which raises."""
    link, key, seal = greeted.link, greeted.card.key, Seal(this_node.keys, greeted.card)

    def post(contents: Mapping[str, Any]) -> None:
        link.post({"type": "envelope", "sealed": seal.close(contents)})

    transmitter = Transmitter(this_node.store, this_node.local_mail, number, post)
    counter = relay and Counter(relay, number, key, link)
    carrier = None  # Until it says that it relays.
    async with trio.open_nursery() as tasks:
        tasks.start_soon(link.run)
        tasks.start_soon(announce, this_node.store, this_node.local_mail, key, post)
        tasks.start_soon(transmitter.run)
        if counter:
            tasks.start_soon(counter.run)
        with ExitStack() as stack:
            while True:
                envelopes, others = [], []
                for each in await link.receive_all():
                    if each.get("type", str) == "envelope":
                        envelopes.append(seal.open(each.need("sealed", bytes)))
                    else:
                        others.append(each)
                if envelopes:
                    await receiver.receive(this_node, key, envelopes, transmitter, post)
                if carrier is None and any(each.get("type", str) == "roll" for each in others):
                    carrier = RelayCarrier(name, link, this_node.carriers, addressee)
                    stack.enter_context(this_node.carriers.connected(carrier))
                if counter and others:
                    await counter.receive(others)
                if carrier and others:
                    await carrier.receive(others)
