"""Operations on agents."""

from collections.abc import Callable, Iterator
from typing import NamedTuple, TypedDict

from envelope.address import parse_name
from envelope.ports import Transaction
from envelope.status import BUSY, IDLE, OFFLINE, AgentStatus
from mesh.peers import peers
from mesh.peers.peers import Peer
from mesh.peers.presence import Presence
from mesh.router import Router
from meshpost.errors import BadInput, Refused
from meshpost.text import quoted
from meshpost.units import show_time
from node.api.arguments import ByName
from node.api.call import Call, operation
from node.api.paging import Page, PagedByName, page
from node.mail import approval
from node.mail.context import MailContext
from scheduler import control, explaining
from scheduler.attached.waker import Waker
from scheduler.config import tools
from scheduler.context import Context
from scheduler.ports import Launcher
from scheduler.state import activations, agents, memory
from scheduler.state.agents import Agent

Row = tuple[str, Agent | tuple[Peer, AgentStatus]]  # Its place in the list, and the agent.


class AgentRecord(TypedDict):
    """The last four are nil for a peer's agent."""

    address: str
    role: str | None
    status: str
    since: str
    lastSeen: str | None
    runner: str | None
    why: str | None
    error: str | None
    wakeable: bool | None


class LocalAgents(NamedTuple):
    """Describes this node's agents: what each is doing, and why."""

    mail: MailContext
    waker: Waker
    launcher: Launcher

    def record(self, call: Call, agent: Agent) -> AgentRecord:
        is_attached = agent.runner == agents.ATTACHED
        way = self.waker.way_to_wake(agent.address) if is_attached else None
        slots = 0 if self.launcher.closings else self.mail.limits.activations
        why = explaining.why(call.db, agent, slots, call.clock.now(), way)
        return _record(agent.status, call.node_name) | {
            "runner": agent.runner,
            "why": why,
            "error": agent.error,
            "wakeable": not is_attached or way is not None,
        }


@operation("agents", tool=tools.AGENTS)
async def list_agents(
    call: Call, args: PagedByName, local: LocalAgents, presence: Presence, router: Router
) -> Page[AgentRecord]:
    """This node's agents, then each peer's."""
    start = args.after

    def rows() -> Iterator[Row]:
        yield from ((f" {agent.address}", agent) for agent in agents.everyone(call.db))
        for peer in peers.everyone(call.db):
            if peer.name >= start.partition(" ")[0]:
                for status in presence.agents(call.db, peer):
                    yield f"{peer.name} {status.agent}", (peer, status)

    def show(row: Row) -> AgentRecord:
        return local.record(call, row[1]) if isinstance(row[1], Agent) else _remote(router, *row[1])

    return page((row for row in rows() if row[0] > start), show, lambda row: row[0])


class Add(ByName):
    role: str | None = None


@operation("agents.add")
async def add(call: Call, args: Add, local: LocalAgents) -> AgentRecord:
    """Registers an attached agent."""
    address = _own_or_any(call, args.name)
    role = None if args.role is None else parse_name(args.role, "a role")
    return local.record(call, await call.run(lambda tx: control.attach(tx, address, role)))


class SetStatus(ByName):
    status: str


@operation("agents.set")
async def set_status(
    call: Call, args: SetStatus, local: LocalAgents, mail: MailContext
) -> AgentRecord:
    """Marks an attached agent `busy` or `idle`."""
    address, status = _own_or_any(call, args.name), args.status.strip().lower()
    if status not in (BUSY, IDLE):
        raise BadInput(f"{quoted(status)} cannot be set. Use busy or idle.")
    busy_for = mail.limits.busy if status == BUSY else None
    agent = await call.run(lambda tx: control.set_busy(tx, agents.named(tx.db, address), busy_for))
    return local.record(call, agent)


@operation("agents.stop", operator=True)
async def stop(call: Call, args: ByName, local: LocalAgents, scheduler: Context) -> AgentRecord:
    """Stops an agent. Its mail waits."""
    return local.record(call, await _change(call, args, scheduler, control.stop_agent))


@operation("agents.start", operator=True)
async def start(call: Call, args: ByName, local: LocalAgents, scheduler: Context) -> AgentRecord:
    """Starts a stopped agent again."""
    return local.record(call, await _change(call, args, scheduler, control.start_agent))


@operation("agents.retry", operator=True)
async def retry(call: Call, args: ByName, local: LocalAgents, scheduler: Context) -> AgentRecord:
    """Tries a failed agent again."""
    return local.record(call, await _change(call, args, scheduler, control.retry_agent))


class Removed(TypedDict):
    address: str
    bounced: int
    inFile: bool


@operation("agents.remove", operator=True)
async def remove(call: Call, args: ByName, mail: MailContext, scheduler: Context) -> Removed:
    """Removes an agent, and bounces its mail. `inFile` is true if a file declares it."""

    def work(tx: Transaction) -> Removed:
        agent = _named(call, args)
        bounced = control.remove_agent(tx, scheduler, agent)
        bounced += approval.bounce_strays(tx, mail)
        address = f"{agent.address}@{call.node_name}"
        return {"address": address, "bounced": bounced, "inFile": bool(agent.declared)}

    return await call.run(work)


class Forgotten(TypedDict):
    address: str


@operation("agents.forget", operator=True)
async def forget(call: Call, args: ByName) -> Forgotten:
    """Makes an agent's next activation start a new conversation."""

    def work(tx: Transaction) -> Forgotten:
        agent = _named(call, args)
        if activations.running_for(tx.db, agent.address):
            raise Refused(f"{agent.address} is running. Run `meshpost agents stop` first.")
        memory.forget(tx, agent.address)
        tx.log("agent.forgot", subject=agent.address)
        return {"address": f"{agent.address}@{call.node_name}"}

    return await call.run(work)


def _remote(router: Router, peer: Peer, status: AgentStatus) -> AgentRecord:
    route = router.route(peer)
    seen = show_time(status.since) if status.status == OFFLINE and status.since else None
    return _record(status, peer.name, route.skew if route and not seen else 0) | {"lastSeen": seen}


def _record(status: AgentStatus, node: str, skew: float = 0) -> AgentRecord:
    return {
        "address": f"{status.agent}@{node}",
        "role": status.role,
        "status": status.status,
        "since": show_time(status.since - skew),
        "lastSeen": None,
        "runner": None,
        "why": None,
        "error": None,
        "wakeable": None,
    }


async def _change(
    call: Call,
    args: ByName,
    scheduler: Context,
    change: Callable[[Transaction, Context, Agent], Agent],
) -> Agent:
    agent = await call.run(lambda tx: change(tx, scheduler, _named(call, args)))
    return agents.get(call.db, agent.address) or agent


def _named(call: Call, args: ByName) -> Agent:
    return agents.named(call.db, call.local_agent(args.name))


def _own_or_any(call: Call, typed: str) -> str:
    address, caller = call.local_agent(typed), call.caller
    if caller.activation and address != caller.agent:
        raise Refused(f"Inside an activation you act as {caller.agent} alone. Ask `user`.")
    return address
