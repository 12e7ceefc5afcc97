"""What nodes of the first release sent each other is still read, and is still what we send.

release-1/wire.json was recorded from three such nodes of the virtual world: `hub`, a relay, and
`alpha` and `beta`. It has one sample of each shape that they sent. Never change it.
"""

import json
from base64 import b64decode
from pathlib import Path

import pytest

from envelope import frames
from envelope.card import Card
from envelope.endpoint import Endpoint
from envelope.envelopes import EnvelopeCodec
from envelope.keys import Keys
from envelope.sealing import Seal
from envelope.statements import read_statement, sign_statement
from meshpost.protocol.codec import decode, encode
from meshpost.protocol.features import FIRST_RELEASE
from tests.mesh.bare_peer import BarePeer

WIRE = json.loads((Path(__file__).parent / "release-1" / "wire.json").read_text())
CARDS = {name: Card.verify(b64decode(card)) for name, card in WIRE["cards"].items()}
KEYS = {name: Keys(name.encode().ljust(32, b".")) for name in CARDS}


def codec(own, peer):
    return EnvelopeCodec(KEYS[own], CARDS[own], CARDS[peer], peer)


def test_its_cards_have_its_features():
    assert {card.features for card in CARDS.values()} == {FIRST_RELEASE}


@pytest.mark.parametrize("sample", WIRE["frames"], ids=lambda sample: sample["type"])
def test_a_frame_is_read_and_written_back_the_same(sample):
    old = decode(b64decode(sample["packed"]))
    is_greeting = sample["type"] in ("hello", "refusal")
    record = frames.greeting_from_wire(old) if is_greeting else frames.from_wire(old)
    defaults = {"secret": None, "ticketWasUsed": False} if sample["type"] == "hello" else {}
    assert decode(encode(frames.to_wire(record))).raw == defaults | old.raw


@pytest.mark.parametrize("sample", WIRE["envelopes"], ids=lambda s: f"{s['type']} by {s['by']}")
def test_an_envelope_is_opened_and_sealed_again_the_same(sample):
    origin, destination, sealed = sample["from"], sample["to"], b64decode(sample["sealed"])
    writer, reader = codec(origin, destination), codec(destination, origin)
    seal = Seal(KEYS[destination], CARDS[origin])
    old = seal.open(sealed).raw
    if sample["by"] == "link":
        again = writer.seal(reader.open(sealed, 0), 0)
    elif sample["by"] == "keepalive":
        again = writer.seal_keepalive(reader.open_keepalive(sealed))
    else:
        envelope, card = reader.open_parcel(sealed, lambda sent_at: sent_at)
        assert card is None
        again, old["card"] = writer.seal_parcel(envelope, old["sentAt"]), CARDS[origin].signed
    assert seal.open(again).raw == old


@pytest.mark.parametrize("kind", ["introduction", "revocation"])
def test_a_statement_is_read_and_signed_again_to_the_byte(kind):
    signed = b64decode(WIRE["statements"][kind])
    signer, statement = read_statement(signed)
    assert (signer, type(statement).__name__.lower()) == (CARDS["hub"].key, kind)
    assert sign_statement(KEYS["hub"], statement) == signed


async def test_its_mail_is_delivered_with_nothing_ignored(world, autojump_clock):
    hub, alpha = await world.add("hub"), BarePeer("alpha")
    ticket = (await hub.call("invite", accept=True))["ticket"]
    wire = await world.connect(alpha, Endpoint("hub", 7411))
    await alpha.greet(wire, ticket, card=CARDS["alpha"].signed)
    mail = next(s for s in WIRE["envelopes"] if (s["type"], s["to"]) == ("mail", "hub"))
    await alpha.send({"type": "envelope", "sealed": b64decode(mail["sealed"])})
    verdicts = (await alpha.expect("verdicts"))["receipts"]
    assert [(each["says"], each.get("reason")) for each in verdicts] == [("delivered", None)] * 2
    assert [(m["from"], m["body"], m["priority"], m["data"]) for m in await hub.recv()] == [
        ("user@alpha", body, "P1", {"a": [1, None]}) for body in ("one", "twö")
    ]
