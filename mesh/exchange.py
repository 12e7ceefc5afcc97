"""All that passes over one link: the peer's own envelopes, and parcels to and from others."""

from collections.abc import Mapping
from contextlib import ExitStack
from typing import Any

import trio

from envelope.sealing import Seal
from mesh import conversation
from mesh.carrier import Addressee
from mesh.courier import Courier
from mesh.greeting import Greeted
from mesh.office import Office
from mesh.presence import announce
from mesh.relay import Counter, Relay
from mesh.relayed import RelayCarrier


async def exchange(
    office: Office,
    number: int,
    name: str,
    greeted: Greeted,
    relay: Relay | None,
    addressee: Addressee,
) -> None:
    """Until the link ends, which raises."""
    link, key, seal = greeted.link, greeted.card.key, Seal(office.keys, greeted.card)

    def post(contents: Mapping[str, Any]) -> None:
        link.post({"type": "envelope", "sealed": seal.close(contents)})

    courier = Courier(office.store, office.mailroom, number, post)
    counter = relay and Counter(relay, number, key, link)
    carrier = None  # Until it says that it relays.
    async with trio.open_nursery() as tasks:
        tasks.start_soon(link.run)
        tasks.start_soon(announce, office.store, office.mailroom, key, post)
        tasks.start_soon(courier.run)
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
                    await conversation.receive(office, key, envelopes, courier, post)
                if carrier is None and any(each.get("type", str) == "roll" for each in others):
                    carrier = RelayCarrier(name, link, office.carriers, addressee)
                    stack.enter_context(office.carriers.connected(carrier))
                if counter and others:
                    await counter.receive(others)
                if carrier and others:
                    await carrier.receive(others)
