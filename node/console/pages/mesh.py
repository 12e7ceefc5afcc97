"""The picture of the mesh, with its peers and agents."""

from starlette.responses import Response

from mesh import peers
from node.console import picture
from node.console.visit import Visit
from scheduler import agents


async def overview(visit: Visit) -> Response:
    listed = await visit.perform("agents", after=visit.values.get("after"))
    known, node = await visit.perform("peers"), visit.node
    statuses = {node.name: [agent.status for agent in agents.everyone(visit.db)]}
    for shown in known[: picture.MAX_NODES]:
        peer = peers.by_name(visit.db, shown["name"])
        statuses[shown["name"]] = list(node.presence.agents(visit.db, peer)) if peer else []
    drawn = picture.draw(node.name, known, statuses)
    pictures = {"wide": drawn, "upright": picture.upright(drawn)}
    return visit.page("mesh", peers=known, agents=listed, pictures=pictures, sizes=picture)
