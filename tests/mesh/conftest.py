import pytest

from envelope.endpoint import Endpoint
from tests.mesh.bare_peer import BarePeer


@pytest.fixture
async def linked(world):
    alpha, beta = await world.add("alpha"), await world.add("beta")
    await world.pair(alpha, beta)
    return alpha, beta


@pytest.fixture
async def bare(world):
    """A node, and a bare peer that has just joined it."""
    alpha, peer = await world.add("alpha"), BarePeer("bare")
    ticket = (await alpha.call("invite", accept=True))["ticket"]
    await peer.greet(await world.connect(peer, Endpoint("alpha", 7411)), ticket)
    return alpha, peer
