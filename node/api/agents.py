"""Operations on agents."""

from collections.abc import Callable, Iterator

from envelope.address import parse_name
from envelope.ports import Transaction
from envelope.status import BUSY, IDLE, OFFLINE, AgentStatus
from mesh.peers import peers
from mesh.peers.peers import Peer
from meshpost.errors import BadInput, Refused
from meshpost.text import quoted
from meshpost.units import show_time
from node.api.call import Call, Json, operation
from node.api.paging import page
from node.mail import approval
from scheduler import control, explaining
from scheduler.config import tools
from scheduler.context import Context
from scheduler.state import agents
from scheduler.state.agents import Agent

Row = tuple[str, Agent | tuple[Peer, AgentStatus]]  # Its place in the list, and the agent.


@operation("agents", tool=tools.AGENTS)
async def list_agents(call: Call) -> Json:
    """This node's first, then each peer's."""
    start = call.args.get("after", str) or ""

    def rows() -> Iterator[Row]:
        yield from ((f" {agent.address}", agent) for agent in agents.everyone(call.db))
        for peer in peers.everyone(call.db):
            if peer.name >= start.partition(" ")[0]:
                for status in call.node.presence.agents(call.db, peer):
                    yield f"{peer.name} {status.agent}", (peer, status)

    def show(row: Row) -> Json:
        return shown(call, row[1]) if isinstance(row[1], Agent) else _remote(call, *row[1])

    return page((row for row in rows() if row[0] > start), show, lambda row: row[0])


@operation("agents.add")
async def add(call: Call) -> Json:
    address, typed = _own_or_any(call), call.args.get("role", str)
    role = None if typed is None else parse_name(typed, "a role")
    return shown(call, await call.run(lambda tx: control.attach(tx, address, role)))


@operation("agents.set")
async def set_status(call: Call) -> Json:
    address, status = _own_or_any(call), call.args.need("status", str).strip().lower()
    if status not in (BUSY, IDLE):
        raise BadInput(f"{quoted(status)} cannot be set. Use busy or idle.")
    busy_for = call.node.mail.limits.busy if status == BUSY else None
    agent = await call.run(lambda tx: control.set_busy(tx, agents.named(tx.db, address), busy_for))
    return shown(call, agent)


@operation("agents.stop", operator=True)
async def stop(call: Call) -> Json:
    return await _change(call, control.stop_agent)


@operation("agents.start", operator=True)
async def start(call: Call) -> Json:
    return await _change(call, control.start_agent)


@operation("agents.retry", operator=True)
async def retry(call: Call) -> Json:
    return await _change(call, control.retry_agent)


@operation("agents.remove", operator=True)
async def remove(call: Call) -> Json:
    def work(tx: Transaction) -> Json:
        node, agent = call.node, _named(call)
        bounced = control.remove_agent(tx, node.scheduler, agent)
        bounced += approval.bounce_strays(tx, node.mail)
        address = f"{agent.address}@{node.name}"
        return {"address": address, "bounced": bounced, "inFile": bool(agent.declared)}

    return await call.run(work)


def shown(call: Call, agent: Agent) -> Json:
    node = call.node
    way = node.waker.way_to_wake(agent.address) if agent.runner == agents.ATTACHED else None
    why = explaining.why(call.db, agent, node.mail.limits.activations, node.clock.now(), way)
    wakeable = agent.runner != agents.ATTACHED or way is not None
    details = {"lastSeen": None, "runner": agent.runner, "why": why, "error": agent.error}
    return _status(agent.status, node.name, 0) | details | {"wakeable": wakeable}


def _remote(call: Call, peer: Peer, status: AgentStatus) -> Json:
    route = call.node.router.route(peer)
    seen = show_time(status.since) if status.status == OFFLINE and status.since else None
    details = {"lastSeen": seen, "runner": None, "why": None, "error": None, "wakeable": None}
    return _status(status, peer.name, route.skew if route and not seen else 0) | details


def _status(status: AgentStatus, node: str, skew: float) -> Json:
    return {
        "address": f"{status.agent}@{node}",
        "role": status.role,
        "status": status.status,
        "since": show_time(status.since - skew),
    }


async def _change(call: Call, change: Callable[[Transaction, Context, Agent], Agent]) -> Json:
    agent = await call.run(lambda tx: change(tx, call.node.scheduler, _named(call)))
    return shown(call, agents.get(call.db, agent.address) or agent)


def _named(call: Call) -> Agent:
    return agents.named(call.db, call.local_agent(call.args.need("name", str)))


def _own_or_any(call: Call) -> str:
    address, caller = call.local_agent(call.args.need("name", str)), call.caller
    if caller.activation and address != caller.agent:
        raise Refused(f"Inside an activation you act as {caller.agent} alone. Ask `user`.")
    return address
