"""A peer's stored card follows its upgrades and downgrades, and letters say what they need."""

from unittest.mock import patch

import pytest

from envelope.card import MAX_ADDRESSES, MAX_FEATURE_NAME, MAX_FEATURES, Card
from envelope.endpoint import Endpoint
from envelope.keys import Keys
from mesh.peers import peers
from mesh.peers.ticket import Ticket
from meshpost.protocol.features import FEATURES, FIRST_RELEASE
from tests.mesh.bare_peer import BarePeer
from tests.mesh.broker import Broker
from tests.mesh.shapes import bodies, join, route, star
from tests.simulation.world import elapse

NEWER = FIRST_RELEASE | {FEATURES, "holograms"}
ALPHA = Endpoint("alpha", 7411)


async def start_with(node, features):
    """As if another release had been installed."""
    issue = Card.issue
    with patch.object(Card, "issue", lambda *given: issue(*given[:4], features)):
        await (node.restart() if node.node else node.start())
    await elapse(5)


def seen(node, other):
    return peers.by_name(node.db, other.name).card.features


def needs_holograms(monkeypatch, node):
    def needs(message):
        return ["holograms"] if message.body == "a hologram" else ()

    monkeypatch.setattr(node.node.this_node.local_mail, "needs", needs)


async def test_features_follow_over_a_link(linked, autojump_clock):
    alpha, beta = linked
    for features in (NEWER, FIRST_RELEASE):
        await start_with(beta, features)
        assert seen(alpha, beta) == features


async def test_features_follow_in_keepalives(world, linked, autojump_clock):
    alpha, beta = linked
    world.partition(alpha, beta)
    await (broker := Broker(world)).connect(alpha, beta)
    for features in (NEWER, FIRST_RELEASE):
        await start_with(beta, features)
        await broker.connect(beta)
        await elapse(15)
        assert (seen(alpha, beta), broker.handed) == (features, [])


@pytest.mark.slow
async def test_features_follow_through_a_relay_between_nodes_that_are_never_up_together(
    world, autojump_clock
):
    hub = await world.add("hub", {"node": {"relay": True}})
    alpha, beta = await world.add("alpha"), await world.add("beta")
    for inviter, joiner in ((hub, alpha), (hub, beta), (alpha, beta)):  # Nobody is introduced.
        await world.pair(inviter, joiner)
    for features in (NEWER, FIRST_RELEASE):
        await alpha.crash()
        await start_with(beta, features)
        assert (await beta.send("user@alpha"))["state"] == "relayed"
        await beta.crash()
        await alpha.start()
        await elapse(1)
        assert seen(alpha, beta) == features


@pytest.mark.slow
async def test_features_follow_from_introducer_to_introducer(world, autojump_clock):
    hub, alpha, beta, gamma = [await world.add(n) for n in ("hub", "alpha", "beta", "gamma")]
    for node in (alpha, gamma):
        world.partition(node, beta)
    for inviter, joiner in ((hub, alpha), (hub, beta), (alpha, gamma)):
        await join(inviter, joiner)
    for features in (NEWER, FIRST_RELEASE):
        await start_with(beta, features)
        assert await route(gamma, "beta") == (None, False)
        assert seen(alpha, beta) == seen(gamma, beta) == features


async def test_the_largest_card_passes_in_a_hello_an_introduction_and_a_ticket(
    world, autojump_clock
):
    _, alpha, _ = await star(world)
    longest = Endpoint.parse(".".join(["a" * 50] * 5) + ":65535")
    assert len(str(longest)) == 260
    features = {str(number).ljust(MAX_FEATURE_NAME, "f") for number in range(MAX_FEATURES)}
    peer = BarePeer("large")
    card = peer.card = Card.issue(peer.keys, "n" * 64, [longest] * MAX_ADDRESSES, 1.5, features)
    ticket = (await world.nodes["hub"].call("invite", introduce=True))["ticket"]
    await peer.greet(await world.connect(peer, Endpoint("hub", 7411)), ticket)
    await elapse(1)
    assert seen(alpha, card) == features
    its_own = Ticket(card.name, card.link_key, card.addresses, bytes(16))
    assert Ticket.parse(str(its_own)) == its_own


def test_a_node_cannot_list_a_feature_whose_name_might_not_fit():
    with pytest.raises(ValueError, match="at most"):
        Card.issue(Keys(bytes(32)), "alpha", [], 1, ["f" * (MAX_FEATURE_NAME + 1)])


async def test_only_a_letter_that_needs_something_says_so(world, bare, monkeypatch, autojump_clock):
    alpha, peer = bare
    peer.card = Card.issue(peer.keys, peer.name, [], 1, NEWER)
    await peer.greet(await world.connect(peer, ALPHA))
    await elapse(1)
    needs_holograms(monkeypatch, alpha)
    await alpha.call("send.many", to="user@bare", bodies=["plain", "a hologram"])
    plain, special = (await peer.expect("mail"))["letters"]
    assert ("needs" in plain, special["needs"]) == (False, ["holograms"])


async def test_queued_mail_bounces_if_its_peer_goes_back_to_the_first_release(
    linked, monkeypatch, autojump_clock
):
    alpha, beta = linked
    await start_with(beta, NEWER)
    await beta.crash()
    needs_holograms(monkeypatch, alpha)
    sent = [await alpha.send("user@beta", body) for body in ("before", "a hologram", "after")]
    await start_with(beta, FIRST_RELEASE)
    assert await bodies(beta) == ["before", "after"]
    assert [await alpha.state(each) for each in sent] == ["read", "refused", "read"]
    [bounce] = await bodies(alpha)
    assert "beta is too old for this: it lacks holograms" in bounce
