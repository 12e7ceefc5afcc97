"""Operations on channels: joining, leaving, and seeing or removing members."""

from collections.abc import Iterator
from typing import TypedDict

from envelope.address import POSTMASTER, Address, is_channel, split_local_part, whole_address
from envelope.message import JOIN, Draft, Message
from envelope.ports import Transaction
from mesh.delivery import outbox
from mesh.peers import peers
from mesh.peers.peers import SELF
from meshpost.errors import BadInput, NotFound, Refused
from meshpost.protocol.lifecycle import PENDING, State
from meshpost.text import did_you_mean, quoted
from meshpost.units import show_time
from node.api import paging
from node.api.arguments import Arguments, Duration
from node.api.call import Call, operation
from node.api.paging import Page, PagedByName
from node.api.progress import Progress
from node.api.records import SentRecord
from node.api.sending import send_stored
from node.mail import approval, delivery, mailbox, messages, sending
from node.mail.channels import members, posts, subscriptions
from node.mail.context import MailContext
from scheduler.config import tools
from scheduler.state import agents, projects

MEMBER = "member"


class ByChannel(Arguments):
    channel: str


class Join(ByChannel):
    wait: Duration | None = None


class Remove(ByChannel):
    member: str


class Joined(SentRecord):
    channel: str
    member: str


class Membership(TypedDict):
    channel: str
    member: str
    state: str


class Left(Membership):
    wasMember: bool


class Listed(Membership):
    since: str | None


@operation("channel.join", tool=tools.SEND)
async def join(call: Call, args: Join, mail: MailContext, progress: Progress) -> Joined:
    """Answers as `send` does, but with the state `member` once the join is accepted."""
    (channel, node), agent = _channel(call, args.channel), call.caller.agent

    def ask(tx: Transaction) -> tuple[int, Message]:
        peer = _peer(call, node)
        known = (members if peer == SELF else subscriptions).get(tx.db, channel, peer, agent)
        if known and _state(call, known.request) in PENDING:
            return known.request, messages.get(tx.db, known.request)
        number, request = _request(tx, call, mail, channel, node)
        if peer != SELF:
            subscriptions.add(tx, peer, number, request)
        return number, request

    told = await send_stored(call, progress, args.wait, ask)
    if told["state"] in (State.DELIVERED, State.READ):
        told |= {"state": MEMBER, "waitingFor": None}
    return {**told, "channel": told["to"], "member": call.address}


@operation("channel.leave")
async def leave(call: Call, args: ByChannel, mail: MailContext) -> Left:
    """Takes effect at once, even if the channel's node hears of it only later."""
    (channel, node), agent = _channel(call, args.channel), call.caller.agent

    def work(tx: Transaction) -> bool:
        if node == call.node_name:
            _check_not_by_project(call, channel, agent)
            if member := members.get(tx.db, channel, SELF, agent):
                members.remove(tx, member, "it left")
                delivery.settle(tx, mail, [member.request], State.CANCELLED)  # If it is held.
            return member is not None
        if known := subscriptions.get(tx.db, channel, _peer(call, node), agent):
            subscriptions.leave(tx, mail, known)
        return known is not None

    was_member = await call.run(work)
    return {
        "channel": f"{channel}@{node}",
        "member": call.address,
        "state": "left",
        "wasMember": was_member,
    }


@operation("channel.list")
async def list_channels(call: Call, args: PagedByName) -> Page[Listed]:
    """The caller's memberships. The operator gets all that this node knows of."""
    own, start = call.address, args.after
    rows = {
        f"{row['channel']} {row['member']}": row
        for row in _memberships(call)
        if call.caller.is_operator or row["member"] == own
    }
    return paging.page(sorted(key for key in rows if key > start), rows.__getitem__, str)


@operation("channel.remove", operator=True)
async def remove(call: Call, args: Remove, mail: MailContext) -> Membership:
    """Removes a member of one of this node's channels, and tells it."""
    channel, node = _channel(call, args.channel)
    if node != mail.name:
        raise BadInput(f"Only {node}'s operator removes its members. Use `meshpost channel leave`.")
    typed = Address.parse(args.member)
    agent, home = typed.local_part(), typed.node or mail.name
    reason = f"{mail.name}'s operator removed you"

    def work(tx: Transaction) -> Membership:
        if home == mail.name:
            _check_not_by_project(call, channel, agent)
        member = members.get(tx.db, channel, _peer(call, home), agent)
        if member is None:
            known = (each.address for each in members.of(tx.db, channel))
            advice = did_you_mean(f"{agent}@{home}", known, "See `meshpost channel list`.")
            raise NotFound(f"{agent}@{home} is not a member of {channel}. {advice}")
        if not member.admitted:
            approval.deny(tx, mail, mailbox.items(tx.db, [member.request]), None)
        else:
            posts.drop(tx, mail, member, reason)
            if member.peer == SELF:
                text = posts.farewell(mail, member, reason)
                to = whole_address(agent, home)
                sending.notify(tx, mail, Draft(POSTMASTER, to, text, automatic=True))
        return {"channel": f"{channel}@{node}", "member": member.address, "state": "removed"}

    return await call.run(work)


def _channel(call: Call, typed: str) -> tuple[str, str]:
    address = Address.parse(typed)
    if not is_channel(address.name):
        meant = f"#{address.role or address.name}" + (f"@{address.node}" if address.node else "")
        raise BadInput(f"{quoted(typed)} is not a channel. Write '{meant}', with the quotes.")
    project = split_local_part(call.caller.agent)[0]
    return address.local_part(project), address.node or call.node_name


def _peer(call: Call, node: str) -> int:
    return SELF if node == call.node_name else peers.named(call.db, node).number


def _request(
    tx: Transaction, call: Call, mail: MailContext, channel: str, node: str
) -> tuple[int, Message]:
    agent = call.caller.agent
    text = f"{call.address} asks to join {channel}@{node}."
    draft = Draft(agent, whole_address(channel, node), text, kind=JOIN)
    [stored] = sending.submit(tx, mail, draft, [text]).items()
    return stored


def _state(call: Call, request: int) -> str:
    entry = outbox.entry(call.db, request)
    return entry.state if entry and entry.state in PENDING else MEMBER


def _check_not_by_project(call: Call, channel: str, address: str) -> None:
    agent = agents.get(call.db, address)
    if agent and agent.project == split_local_part(channel)[0]:
        raise Refused(
            f"{address} is in {channel} because it is in the project {agent.project}, and did not "
            "join. Move it to another project to take it out."
        )


def _memberships(call: Call) -> Iterator[Listed]:
    db, here = call.db, call.node_name

    def row(channel: str, member: str, state: str, since: float | None) -> Listed:
        shown = None if since is None else show_time(since)
        return {"channel": channel, "member": member, "state": state, "since": shown}

    for each in members.everyone(db):
        state = MEMBER if each.admitted else State.HELD.value
        yield row(f"{each.channel}@{here}", each.address, state, each.since)
    for own in subscriptions.everyone(db):
        state = _state(call, own.request)
        yield row(f"{own.channel}@{own.node}", f"{own.agent}@{here}", state, own.since)
    for project in projects.everyone(db):
        inside = agents.in_project(db, project.name)
        for name in call.plans.of(db, project).spec.all_channels:
            channel = f"{Address(project.name, name, None).local_part()}@{here}"
            yield from (row(channel, f"{each.address}@{here}", MEMBER, None) for each in inside)
