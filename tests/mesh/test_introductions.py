"""Nodes that learn of each other, and forget each other, through a third."""

import pytest

from envelope.card import Card, sign
from envelope.endpoint import Endpoint
from envelope.keys import Keys
from meshpost.units import DAY
from tests.mesh.shapes import bodies, join, known, star
from tests.simulation.world import elapse

GAMMA, OTHER = Keys(b"g" * 32), Keys(b"o" * 32)


async def mesh(world, *names):
    """The first invites all the others."""
    first, *others = nodes = [await world.add(name) for name in names]
    for other in others:
        await join(first, other)
    return nodes


def card(keys=GAMMA, name="gamma", host="first", issued=10.0):
    return Card.issue(keys, name, [Endpoint(host, 7411)], issued).signed


def introduction(signer, to, issued=1.0, subject=None):
    return sign(signer, "introduction", {"to": to, "issued": issued, "card": subject or card()})


def revocation(signer, to, issued=2.0):
    return sign(signer, "revocation", {"to": to, "issued": issued, "key": GAMMA.public})


async def tell(peer, *statements):
    await peer.post({"type": "receipts", "receipts": [], "last": 1, "statements": statements})
    await peer.expect("confirm")


@pytest.mark.slow
async def test_each_node_joins_once_and_all_are_linked(world, autojump_clock):
    nodes = [await world.add(f"n{number}") for number in range(6)]
    for inviter, joiner in ((0, 1), (1, 2), (0, 3), (2, 4), (4, 5)):
        await join(nodes[inviter], nodes[joiner])
    for node in nodes:
        routes = [(each["route"], each["online"]) for each in await node.call("peers")]
        assert routes == [("direct", True)] * 5


async def test_a_plain_ticket_introduces_nobody(world, autojump_clock):
    hub, alpha = await mesh(world, "hub", "alpha")
    await world.pair(hub, beta := await world.add("beta"))
    await elapse(1)
    assert list(await known(alpha)) == list(await known(beta)) == ["hub"]


@pytest.mark.slow
@pytest.mark.parametrize("choice", [None, "accept", "hold", "refuse"])
async def test_an_introduced_peer_is_on_hold_unless_chosen_otherwise(world, choice, autojump_clock):
    hub, alpha, beta = [await world.add(name) for name in ("hub", "alpha", "beta")]
    await join(hub, alpha, choice)
    await join(hub, beta)
    found = (await known(alpha)).get("beta")
    expected = None if choice == "refuse" else (choice or "hold", "hub")
    assert (found and (found["standing"], found["introducedBy"])) == expected


@pytest.mark.slow
async def test_a_refused_peer_is_neither_introduced_nor_told(world, autojump_clock):
    hub, alpha = await mesh(world, "hub", "alpha")
    await hub.call("peers.set", name="alpha", standing="refuse")
    await join(hub, beta := await world.add("beta"))
    assert list(await known(alpha)) == list(await known(beta)) == ["hub"]


@pytest.mark.parametrize("clock_step", [0, -DAY])
@pytest.mark.slow
async def test_a_new_address_spreads_onwards(world, clock_step, autojump_clock):
    _, alpha, beta = await mesh(world, "hub", "alpha", "beta")
    await join(alpha, gamma := await world.add("gamma"))
    for node in (alpha, gamma):
        world.partition(node, beta)
    await beta.crash()
    beta.host, beta.clock_offset = "elsewhere", clock_step
    await beta.start()
    await elapse(1)
    for node in (alpha, gamma):
        assert (await known(node))["beta"]["addresses"] == ["elsewhere:7411"]


@pytest.mark.slow
async def test_a_removal_outranks_any_later_introduction(world, autojump_clock):
    hub, alpha, beta = await mesh(world, "hub", "alpha", "beta")
    await alpha.call("peers.remove", name="beta")
    await hub.call("peers.revoke", name="beta")
    await beta.call("peers.remove", name="hub")
    await join(hub, beta)
    assert list(await known(alpha)) == ["hub"]
    await world.pair(alpha, beta)
    assert list(await known(alpha)) == ["beta", "hub"]


@pytest.mark.slow
async def test_a_revocation_spreads_to_those_that_took_the_peer_from_us(world, autojump_clock):
    hub, alpha, own, bad = await mesh(world, "hub", "alpha", "own", "bad")
    await world.pair(own, bad)
    await join(alpha, onward := await world.add("onward"))
    await join(own, aside := await world.add("aside"))
    await bad.crash()
    owed = await alpha.send("user@bad")
    assert (await hub.call("peers.revoke", name="bad"))["told"] == 2
    await elapse(1)
    nodes = (hub, alpha, onward, own, aside)
    assert [node.name for node in nodes if "bad" in await known(node)] == ["own", "aside"]
    assert await alpha.state(owed) == "failed"
    [notice] = await bodies(onward)
    assert "alpha, which introduced bad, has revoked it" in notice


async def test_a_removal_does_not_spread_until_it_is_made_a_revocation(world, autojump_clock):
    hub, alpha, _ = await mesh(world, "hub", "alpha", "beta")
    await hub.call("peers.remove", name="beta")
    await elapse(1)
    assert "beta" in await known(alpha)
    await hub.call("peers.revoke", name="beta")
    await elapse(1)
    assert "beta" not in await known(alpha)


@pytest.mark.slow
async def test_a_node_that_was_offline_catches_up(world, autojump_clock):
    hub, alpha, _ = await mesh(world, "hub", "alpha", "old")
    await alpha.crash()
    for name in ("brief", "new"):
        await join(hub, await world.add(name))
    hub.clock_offset = -DAY
    for name in ("old", "brief"):
        await hub.call("peers.revoke", name=name)
    await hub.restart()
    await alpha.start()
    await elapse(5)
    assert {name: peer["online"] for name, peer in (await known(alpha)).items()} == {
        "hub": True,
        "new": True,
    }


@pytest.mark.slow
async def test_mail_from_a_newcomer_waits_at_the_relay_with_its_introduction(world, autojump_clock):
    hub, _, beta = await star(world)
    await beta.crash()
    await join(hub, gamma := await world.add("gamma"))
    assert (await gamma.send("pm@beta"))["state"] == "relayed"
    await gamma.crash()
    await beta.start()
    await elapse(1)
    assert await bodies(beta, "pm") == ["hello"]


async def test_a_false_introduction_changes_nothing(bare, autojump_clock):
    alpha, peer = bare
    to = alpha.keys.public
    await tell(
        peer,
        b"",
        card(),
        introduction(OTHER, to),
        introduction(peer.keys, OTHER.public),
        introduction(peer.keys, to).replace(b"first", b"worst"),
        introduction(peer.keys, to, subject=card().replace(b"first", b"worst")),
        introduction(peer.keys, to, subject=alpha.node.card.signed),
        sign(peer.keys, "rumour", {"to": to, "issued": 1.0, "card": card()}),
    )
    assert list(await known(alpha)) == ["bare"]
    await tell(peer, introduction(peer.keys, to))
    assert list(await known(alpha)) == ["bare", "gamma"]


async def test_a_false_or_stale_card_or_revocation_changes_nothing(bare, autojump_clock):
    alpha, peer = bare
    to = alpha.keys.public
    await tell(peer, introduction(peer.keys, to, issued=5.0))
    await tell(
        peer,
        card(host="older", issued=9.0),
        card(host="same"),
        card(issued=11.0).replace(b"first", b"worst"),
        card(OTHER, host="other", issued=11.0),
        revocation(OTHER, to, 6.0),
        revocation(peer.keys, OTHER.public, 6.0),
        revocation(peer.keys, to, 4.0),
    )
    assert (await known(alpha))["gamma"]["addresses"] == ["first:7411"]
    await tell(peer, card(name="renamed", host="later", issued=11.0))
    assert (await known(alpha))["gamma"]["addresses"] == ["later:7411"]


async def test_only_the_latest_word_of_an_introducer_counts(bare, autojump_clock):
    alpha, peer = bare
    to = alpha.keys.public
    first, revoked = introduction(peer.keys, to), revocation(peer.keys, to)
    await tell(peer, first, revoked, first)
    assert "gamma" not in await known(alpha)
    await tell(peer, introduction(peer.keys, to, issued=3.0), revoked)
    assert "gamma" in await known(alpha)


async def test_an_introduction_that_was_ignored_cannot_be_played_again(bare, autojump_clock):
    alpha, peer = bare
    for choice in ("refuse", "accept"):
        await alpha.call("peers.set", name="bare", introduced=choice)
        await tell(peer, introduction(peer.keys, alpha.keys.public))
    assert "gamma" not in await known(alpha)


@pytest.mark.parametrize("standing", ["hold", "refuse"])
async def test_an_introducer_cannot_raise_a_standing(bare, standing, autojump_clock):
    alpha, peer = bare
    await alpha.call("peers.set", name="bare", introduced="accept")
    to = alpha.keys.public
    await tell(peer, introduction(peer.keys, to))
    await alpha.call("peers.set", name="gamma", standing=standing)
    await tell(peer, revocation(peer.keys, to), introduction(peer.keys, to, issued=3.0))
    assert (await known(alpha))["gamma"]["standing"] == standing


@pytest.mark.parametrize("name", ["gamma", "alpha"])
async def test_two_keys_with_one_name_are_not_merged_and_it_is_said_once(
    bare, name, autojump_clock
):
    alpha, peer = bare
    to = alpha.keys.public
    await tell(peer, introduction(peer.keys, to))
    for issued in (1.0, 1.0, 2.0):
        await tell(peer, introduction(peer.keys, to, issued, card(OTHER, name)))
    keys = {name: each["key"] for name, each in (await known(alpha)).items()}
    assert keys == {"bare": peer.keys.public.hex(), "gamma": GAMMA.public.hex()}
    [notice] = await bodies(alpha)
    assert "were not merged" in notice
