"""Operations on peers."""

from envelope.address import parse_name
from envelope.card import MAX_ADDRESSES
from envelope.ports import Transaction
from envelope.status import PEER_STATUS
from mesh.carriers.nats.broker import broker_behind
from mesh.carriers.nats.carrier import NAME as NATS
from mesh.carriers.nats.subjects import address_of, is_through_nats
from mesh.delivery import outbox
from mesh.link.dialling import Unreachable
from mesh.peers import introductions, pairing, peers
from mesh.peers.peers import Peer
from mesh.peers.ticket import Ticket
from meshpost.errors import BadInput, MeshpostError, Refused
from meshpost.text import quoted
from meshpost.units import show_time
from node.api.call import Call, Json, operation
from node.mail import ending, mailbox
from scheduler.config import tools

DIRECT = "direct"
SETTLE = 3  # Seconds that a join through NATS waits for the first beat.


@operation("invite", operator=True)
async def invite(call: Call) -> Json:
    accept, introduce = (bool(call.args.get(name, bool)) for name in ("accept", "introduce"))
    card = call.node.card
    if broker_behind(call.node.machine.connect):  # Last, since a link is preferred.
        addresses = (*card.addresses[: MAX_ADDRESSES - 1], address_of(card.link_key))
        card = card._replace(addresses=addresses)
    ticket = await call.run(lambda tx: pairing.invite(tx, card, accept, introduce))
    return {
        "ticket": str(ticket),
        "expiresAt": show_time(call.node.clock.now() + pairing.TICKET_LIFETIME),
        "addresses": [NATS if is_through_nats(each) else str(each) for each in ticket.addresses],
    }


@operation("join", operator=True)
async def join(call: Call) -> Json:
    ticket = Ticket.parse(call.args.need("ticket", str))
    accept, introduced = bool(call.args.get("accept", bool)), _standing(call, "introduced")
    if ticket.addresses and all(map(is_through_nats, ticket.addresses)):
        return _shown(call, await _join_through_nats(call, ticket, accept, introduced))
    return _shown(call, await call.node.router.join(ticket, accept, introduced))


@operation("peers", tool=tools.AGENTS)
async def list_peers(call: Call) -> list[Json]:
    return [_shown(call, peer) for peer in peers.everyone(call.db)]


@operation("peers.set", operator=True)
async def set_standing(call: Call) -> Json:
    """Its own standing, that of the nodes which it introduces from now on, or both."""
    standing, introduced = _standing(call, "standing"), _standing(call, "introduced")
    if not (standing or introduced):
        raise BadInput("Give a standing: accept, hold or refuse.")

    def work(tx: Transaction) -> Peer:
        peer = _named(call)
        peer = peers.set_standing(tx, peer, standing) if standing else peer
        return peers.set_introduces(tx, peer, introduced) if introduced else peer

    return _shown(call, await call.run(work))


@operation("peers.remove", operator=True)
async def remove(call: Call) -> Json:
    def work(tx: Transaction) -> Json:
        peer = _named(call)
        return {"name": peer.name, "bounced": ending.unpair(tx, call.node.mail, peer)}

    return await call.run(work)


@operation("peers.revoke", operator=True)
async def revoke(call: Call) -> Json:
    """It works on a peer that was removed earlier, too."""

    def work(tx: Transaction) -> Json:
        name = parse_name(call.args.need("name", str), "a node")
        gone = None if peers.by_name(tx.db, name) else peers.last_removed(tx.db, name)
        peer = gone or _named(call)
        bounced = 0 if gone else ending.unpair(tx, call.node.mail, peer)
        told = introductions.revoke(tx, call.node.this_node.keys, peer)
        return {"name": peer.name, "bounced": bounced, "told": told}

    return await call.run(work)


async def _join_through_nats(
    call: Call, ticket: Ticket, accept: bool, introduced: str | None
) -> Peer:
    node = call.node
    if broker_behind(node.machine.connect) is None:
        raise Refused(
            f"{ticket.name} has no open port, and can be reached only through NATS. Set "
            "`node.nats` in this node.yaml as it is there, restart the node, and join again."
        )
    try:
        peer = await node.router.join(ticket, accept, introduced)
    except MeshpostError as error:
        if not isinstance(error.__context__, Unreachable):
            raise
        why = str(error.__context__).removeprefix(f"{ticket.addresses[0]}: ")
        raise MeshpostError(
            f"Cannot reach {ticket.name} through NATS ({why}). Check `meshpost status` on both "
            "machines, and that they have the same cluster, account and `node.nats.name`."
        ) from None

    def has_settled(tx: Transaction) -> bool | None:
        route = node.router.route(peer)
        return True if route and route.via and route.is_online else None

    with node.clock.timeout_after(SETTLE):
        await node.store.until([PEER_STATUS], has_settled)
    return peer


def _named(call: Call) -> Peer:
    return peers.named(call.db, parse_name(call.args.need("name", str), "a node"))


def _standing(call: Call, name: str) -> str | None:
    typed = call.args.get(name, str)
    if typed is not None and typed.strip().lower() not in peers.STANDINGS:
        raise BadInput(f"{quoted(typed)} is not a standing. Use accept, hold or refuse.")
    return typed and typed.strip().lower()


def _shown(call: Call, peer: Peer) -> Json:
    route = call.node.router.route(peer)
    online = route is not None and route.is_online
    seen = (route and route.heard_at) or peer.last_seen
    introducer = peers.by_number(call.db, peer.introducer or peers.SELF)
    return {
        "name": peer.name,
        "key": peer.key.hex(),
        "standing": peer.standing,
        "online": online,
        "route": route and (route.via or DIRECT),
        "skew": round(route.skew, 3) + 0.0 if route and online else None,
        "lastSeen": None if seen is None else show_time(seen),
        "addresses": [str(address) for address in peer.card.addresses],
        "introducedBy": introducer and introducer.name,
        "introduced": peer.introduces,
        "queued": outbox.backlog(call.db, peer.number)[0],
        "held": mailbox.usage(call.db, (mailbox.HELD, peer.number))[0],
        "error": None if online else peer.error,
    }
