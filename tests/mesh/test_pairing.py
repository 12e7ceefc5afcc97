import pytest

from envelope.endpoint import Endpoint
from envelope.keys import Keys
from mesh.peers import peers
from mesh.peers.ticket import Ticket
from meshpost.errors import MeshpostError, Refused
from meshpost.units import HOUR
from tests.mesh.bare_peer import BarePeer
from tests.simulation.world import VirtualNode, are_linked, elapse, peer_of


@pytest.fixture
async def invited(world):
    alpha, beta = await world.add("alpha"), await world.add("beta")
    return alpha, beta, (await alpha.call("invite", accept=True))["ticket"]


async def names(node):
    return [each["name"] for each in await node.call("peers")]


async def namesake(world, name):
    """Another key under a name that is taken. Nobody can dial it."""
    world.folder /= "elsewhere"
    world.folder.mkdir()
    node = VirtualNode(world, name)
    node.keys = Keys(b"namesake".ljust(32))
    node.write_config({"node": {"listen": None}})
    return await node.start()


async def test_each_side_chooses_the_standing_that_it_gives(invited, autojump_clock):
    alpha, beta, ticket = invited
    await beta.call("join", ticket=ticket)
    assert (await peer_of(alpha, beta))["standing"] == "accept"
    assert (await peer_of(beta, alpha))["standing"] == "hold"


async def test_a_ticket_works_once(world, invited, autojump_clock):
    alpha, beta, ticket = invited
    await beta.call("join", ticket=ticket)
    for joiner in (await world.add("gamma"), beta):
        with pytest.raises(Refused, match="has been used"):
            await joiner.call("join", ticket=ticket)
    await elapse(6)
    assert await names(alpha) == ["beta"]
    assert await are_linked(alpha, beta)


async def test_a_ticket_outlives_a_restart_but_not_its_hour(invited, autojump_clock):
    alpha, beta, ticket = invited
    await alpha.restart()
    alpha.clock_offset = HOUR + 1
    with pytest.raises(Refused, match="has expired"):
        await beta.call("join", ticket=ticket)
    assert await names(alpha) == await names(beta) == []
    alpha.clock_offset = HOUR - 1
    assert (await beta.call("join", ticket=ticket))["online"]


async def test_a_wrong_secret_pairs_nobody(invited, autojump_clock):
    alpha, beta, ticket = invited
    with pytest.raises(Refused, match="not issued by that node"):
        await beta.call("join", ticket=str(Ticket.parse(ticket)._replace(secret=bytes(16))))
    assert await names(alpha) == await names(beta) == []


async def test_a_node_cannot_use_its_own_ticket(invited, autojump_clock):
    alpha, _, ticket = invited
    with pytest.raises(Refused, match="own ticket"):
        await alpha.call("join", ticket=ticket)


async def test_a_ticket_is_not_spent_while_its_node_is_down(invited, autojump_clock):
    alpha, beta, ticket = invited
    await alpha.crash()
    with pytest.raises(MeshpostError, match=r"Cannot reach alpha.*refused"):
        await beta.call("join", ticket=ticket)
    await alpha.start()
    assert (await beta.call("join", ticket=ticket))["online"]


async def test_two_nodes_of_one_name_cannot_pair(world, invited, autojump_clock):
    with pytest.raises(Refused, match="Both nodes are named 'alpha'"):
        await (await namesake(world, "alpha")).call("join", ticket=invited[2])


async def test_a_name_that_is_taken_is_refused_with_advice_that_works(
    world, invited, autojump_clock
):
    alpha, beta, ticket = invited
    await world.pair(alpha, beta)
    second = await namesake(world, "beta")
    with pytest.raises(Refused, match="`meshpost peers remove beta` on alpha"):
        await second.call("join", ticket=ticket)
    await alpha.call("peers.remove", name="beta")
    await second.call("join", ticket=ticket)
    assert (await peer_of(alpha, second))["key"] == second.keys.public.hex()


async def test_a_joiner_that_died_halfway_finishes_with_the_same_ticket(
    world, invited, autojump_clock
):
    alpha, beta, ticket = invited
    dying = BarePeer("beta")  # The same keys, and nothing stored.
    await dying.greet(await world.connect(dying, Endpoint("alpha", 7411)), ticket)
    await beta.restart()
    assert (await names(alpha), await names(beta)) == (["beta"], [])
    await beta.call("join", ticket=ticket)
    assert (await beta.send("user@alpha"))["state"] == "delivered"


async def test_a_removed_peer_needs_a_new_ticket_and_its_repeats_are_still_known(
    world, invited, autojump_clock
):
    alpha, beta, ticket = invited
    await beta.call("join", ticket=ticket)
    await elapse(1)
    world.wires_between(alpha, beta)[0].stall(alpha)
    sent = await beta.send("user@alpha", wait=0)
    await alpha.call("peers.remove", name="beta")
    await elapse(30)
    assert "not paired" in (await peer_of(beta, alpha))["error"]
    with pytest.raises(Refused, match="has been used"):
        await beta.call("join", ticket=ticket)

    await world.pair(alpha, beta)
    assert await beta.state(sent) == "delivered"
    assert len(await alpha.recv()) == 1


@pytest.mark.slow
async def test_mail_bears_the_new_name_of_a_peer_that_paired_again(world, linked, autojump_clock):
    alpha, beta = linked
    await beta.crash()
    beta.name = "renamed"
    await beta.start()
    card = beta.node.card

    def pair_again(tx):  # In one commit, so that the key is never seen to be gone.
        peers.remove(tx, peers.by_key(tx.db, card.key))
        peers.add(tx, card, peers.ACCEPT)

    await alpha.node.store.run(pair_again)
    await elapse(5)
    await beta.send("user@alpha")
    assert [each["from"] for each in await alpha.recv()] == ["user@renamed"]
