"""Operations on channels: joining, leaving, and seeing or removing members."""

from collections.abc import Iterator

from envelope.address import POSTMASTER, Address, is_channel, split_local_part, whole_address
from envelope.message import JOIN, Draft, Message
from envelope.ports import Transaction
from mesh.delivery import outbox
from mesh.peers import peers
from mesh.peers.peers import SELF
from meshpost.errors import BadInput, NotFound, Refused
from meshpost.protocol.lifecycle import UNACKED, State
from meshpost.text import did_you_mean, quoted
from meshpost.units import show_time
from node.api import paging
from node.api.call import Call, Json, operation
from node.api.sending import send_stored
from node.mail import approval, delivery, mailbox, messages, sending
from node.mail.channels import members, posts, subscriptions
from node.mail.channels.members import Member
from scheduler.config import tools
from scheduler.state import agents, projects

MEMBER = "member"
_OPEN = (*UNACKED, State.HELD)


@operation("channel.join", tool=tools.SEND)
async def join(call: Call) -> Json:
    """Answers as `send` does, but with the state `member` once the join is accepted."""
    (channel, node), agent = _channel(call), call.caller.agent

    def ask(tx: Transaction) -> tuple[int, Message]:
        peer = _peer(call, node)
        known = (members if peer == SELF else subscriptions).get(tx.db, channel, peer, agent)
        if known and _state(call, known.request) in _OPEN:
            return known.request, messages.get(tx.db, known.request)
        number, request = _request(tx, call, channel, node)
        if peer != SELF:
            subscriptions.add(tx, peer, number, request)
        return number, request

    told = await send_stored(call, ask)
    if told["state"] in (State.DELIVERED, State.READ):
        told |= {"state": MEMBER, "waitingFor": None}
    return told | {"channel": told["to"], "member": f"{agent}@{call.node.name}"}


@operation("channel.leave")
async def leave(call: Call) -> Json:
    """It holds from this commit on, whenever the channel's node hears of it."""
    (channel, node), agent = _channel(call), call.caller.agent

    def work(tx: Transaction) -> bool:
        if node == call.node.name:
            _check_not_by_project(call, channel, agent)
            if member := members.get(tx.db, channel, SELF, agent):
                _dismiss(tx, call, member, "it left")
            return member is not None
        if known := subscriptions.get(tx.db, channel, _peer(call, node), agent):
            sending.leave(tx, call.node.mail, known)
        return known is not None

    was_member = await call.run(work)
    return {
        "channel": f"{channel}@{node}",
        "member": f"{agent}@{call.node.name}",
        "state": "left",
        "wasMember": was_member,
    }


@operation("channel.list")
async def list_channels(call: Call) -> Json:
    """An agent's own memberships. The operator gets all that this node knows of."""
    own, start = f"{call.caller.agent}@{call.node.name}", call.args.get("after", str) or ""
    rows = {
        f"{row['channel']} {row['member']}": row
        for row in _memberships(call)
        if call.caller.is_operator or row["member"] == own
    }
    return paging.page(sorted(key for key in rows if key > start), rows.__getitem__, str)


@operation("channel.remove", operator=True)
async def remove(call: Call) -> Json:
    (channel, node), mail = _channel(call), call.node.mail
    if node != mail.name:
        raise BadInput(f"Only {node}'s operator removes its members. Use `meshpost channel leave`.")
    typed = Address.parse(call.args.need("member", str))
    agent, home = typed.local_part(), typed.node or mail.name
    reason = f"{mail.name}'s operator removed you"

    def work(tx: Transaction) -> Json:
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


def _channel(call: Call) -> tuple[str, str]:
    typed = call.args.need("channel", str)
    address = Address.parse(typed)
    if not is_channel(address.name):
        meant = f"#{address.role or address.name}" + (f"@{address.node}" if address.node else "")
        raise BadInput(f"{quoted(typed)} is not a channel. Write '{meant}', with the quotes.")
    project = split_local_part(call.caller.agent)[0]
    return address.local_part(project), address.node or call.node.name


def _peer(call: Call, node: str) -> int:
    return SELF if node == call.node.name else peers.named(call.db, node).number


def _request(tx: Transaction, call: Call, channel: str, node: str) -> tuple[int, Message]:
    agent = call.caller.agent
    text = f"{agent}@{call.node.name} asks to join {channel}@{node}."
    draft = Draft(agent, whole_address(channel, node), text, kind=JOIN)
    [stored] = sending.submit(tx, call.node.mail, draft, [text]).items()
    return stored


def _state(call: Call, request: int) -> str:
    entry = outbox.entry(call.db, request)
    return entry.state if entry and entry.state in _OPEN else MEMBER


def _dismiss(tx: Transaction, call: Call, member: Member, reason: str) -> None:
    members.remove(tx, member, reason)
    delivery.settle(tx, call.node.mail, [member.request], State.CANCELLED)  # If it is held.


def _check_not_by_project(call: Call, channel: str, address: str) -> None:
    agent = agents.get(call.db, address)
    if agent and agent.project == split_local_part(channel)[0]:
        raise Refused(
            f"{address} is in {channel} because it is in the project {agent.project}, and did not "
            "join. Move it to another project to take it out."
        )


def _memberships(call: Call) -> Iterator[Json]:
    db, here = call.db, call.node.name

    def row(channel: str, member: str, state: str, since: float | None) -> Json:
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
        for name in call.node.mail.plans.of(db, project).spec.all_channels:
            channel = f"{Address(project.name, name, None).local_part()}@{here}"
            yield from (row(channel, f"{each.address}@{here}", MEMBER, None) for each in inside)
