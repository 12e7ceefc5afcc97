"""How a link opens, from either side: odd handshake bytes, odd records, and odd greetings."""

from contextlib import suppress

import trio
import trio.testing

from envelope.card import sign
from envelope.endpoint import Endpoint
from mesh.link.greeting import Greeter
from mesh.link.noise import Handshake
from mesh.link.noise_stream import NoiseStream, secure
from mesh.peers.ticket import Ticket
from meshpost.errors import Malformed, MeshpostError
from meshpost.protocol.codec import frame
from tests.fuzz.choices import Choices
from tests.fuzz.peer import GONE, card_fields
from tests.fuzz.rules import check_error, in_a_world, look_round
from tests.mesh.bare_peer import BarePeer
from tests.simulation.world import settle

ONE, OTHER = BarePeer("one"), BarePeer("other")
WEAK_KEYS = [bytes(32), b"\1" + bytes(31), b"\xec" + b"\xff" * 30 + b"\x7f"]


def handshake(data):
    """Sound bytes arrive whole. Nothing arrives once any were changed."""
    choose = Choices(data)
    ends = Handshake(ONE.keys.link, True), Handshake(OTHER.keys.link, False)
    was_changed = False
    for step in range(3):
        try:
            sent = ends[step % 2].write()
            given = spoilt(choose, sent) if choose.one_in(6) else sent
            was_changed |= given != sent
            ends[1 - step % 2].read(given)
        except Malformed:
            assert was_changed
            return
    assert not was_changed
    trio.run(_records, choose, *ends)


def spoilt(choose, sound):
    start = choose.below(len(sound) + 1)
    new = choose.take(choose.below(4))
    spliced = sound[:start] + new + sound[start + choose.pick([len(new), 0, 18]) :]
    return choose.pick([spliced, spliced, sound[:start], choose.pick(WEAK_KEYS) + sound[32:]])


async def _records(choose, sending, receiving):
    tap, inlet = trio.testing.MemorySendStream(), trio.testing.MemoryReceiveStream()
    sender, said = NoiseStream(tap, sending), b""
    for _ in range(1 + choose.below(4)):
        said += (piece := choose.take(1).ljust(1) * choose.pick([1, 100, 65_519, 65_520]))
        await sender.send_all(piece)
    sound = tap.get_data_nowait()
    given = spoilt(choose, sound) if choose.one_in(2) else sound
    inlet.put_data(given)
    inlet.put_eof()
    receiver, heard = NoiseStream(inlet, receiving), b""
    with suppress(Malformed, trio.BrokenResourceError):
        while more := await receiver.receive_some(choose.pick([None, 4_000])):
            heard += more
    assert said.startswith(heard)
    assert heard == said if given == sound else heard != said or given.startswith(sound)


@in_a_world
async def greeting(world, data):
    node, choose = await world.add("alpha"), Choices(data)
    while choose:
        peer = BarePeer(choose.pick(["beta", "gamma", "delta", "alpha"]))
        ticket = Ticket.parse((await node.call("invite", introduce=choose.one_in(2)))["ticket"])
        card = choose.vary(card_fields(peer, node.now()))
        if choose.one_in(16):
            card["sealKey"] = choose.pick(WEAK_KEYS)
        hello = {"type": "hello", "versions": [1], "card": sign(peer.keys, "card", card)}
        hello |= {"boot": b"1", "time": node.now(), "secret": ticket.secret, "ticketWasUsed": False}
        if choose.one_in(3):
            refusal = {"type": "refusal", "reason": "No."}
            await be_called(world, node, peer, choose.vary(choose.pick([hello, hello, refusal])))
            continue
        wire = await world.connect(ONE, Endpoint(node.host, 7411))
        with suppress(*GONE):
            if choose.one_in(8):
                await wire.send_all(choose.pick([b"", b"\0\x20"]) + choose.take(choose.below(99)))
            else:
                await peer.shake_hands(wire)
                said = frame(choose.vary(hello))
                await peer.stream.send_all(spoilt(choose, said) if choose.one_in(4) else said)
        await settle()
        await node.call("peers")
        await wire.aclose()
    await look_round(node)


async def be_called(world, node, peer, answer):
    """The node dials, and gets this answer. Returns its error, if it has one."""
    ours, theirs = trio.testing.memory_stream_pair()

    async def reply():
        await (await secure(ours, peer.keys.link, initiator=False)).send_all(frame(answer))

    world.nursery.start_soon(reply)
    greeter, key = Greeter(node.keys, node.node.card, b"1", node.node.clock), peer.card.link_key
    try:
        greeted = await greeter.call(await greeter.reach(theirs, key), key, None)
    except MeshpostError as error:
        check_error(str(error))
        return str(error)
    assert greeted.card.link_key == key
    return None
