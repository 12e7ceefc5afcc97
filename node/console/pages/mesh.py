"""The picture of the mesh, with its peers and agents."""

from itertools import islice

from starlette.responses import Response

from envelope.status import AgentStatus
from mesh.peers import peers
from node.console import picture
from node.console.visit import PAGE, Visit
from node.mail import mailbox
from node.upkeep.stuck.wording import sentence
from scheduler.state import agents

COUNTED = 1_000  # Saying why an agent waits counts its mail, so past this only the total is given.


async def overview(visit: Visit) -> Response:
    known, here, db = await visit.perform("peers"), visit.call.node_name, visit.db
    statuses = {here: [agent.status for agent in agents.everyone(db)]}
    statuses |= {peer.name: visit.parts.presence.agents(db, peer) for peer in peers.everyone(db)}
    skews = {peer["name"]: peer["skew"] or 0 for peer in known}
    everyone = (
        (name, status._replace(since=status.since - skews.get(name, 0)))
        for name, theirs in statuses.items()
        for status in theirs
    )
    start = visit.number("start")
    rows = list(islice(everyone, start, start + PAGE + 1))
    stuck = (await visit.perform("status"))["stuck"]
    drawn = picture.draw(here, known, statuses)
    return visit.page(
        "mesh",
        peers=known,
        stuck=[(sentence(each), each["fix"]) for each in stuck],
        agents=[(name, status, _note(visit, name, status)) for name, status in rows[:PAGE]],
        more=start + PAGE if len(rows) > PAGE else None,
        pictures={"wide": drawn, "upright": picture.upright(drawn)},
        sizes=picture,
    )


def _note(visit: Visit, node: str, status: AgentStatus) -> str:
    agent = agents.get(visit.db, status.agent) if node == visit.call.node_name else None
    if agent is None:
        return ""
    unread = mailbox.usage(visit.db, (mailbox.UNREAD, agent.address))[0]
    if agent.error or unread > COUNTED:
        return agent.error or f"{unread:,} waiting"
    return visit.parts.agents.record(visit.call, agent)["why"] or ""
