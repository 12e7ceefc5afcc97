"""Operations on peers."""

from envelope.address import parse_name
from envelope.errors import BadInput, quoted
from envelope.ports import Transaction
from envelope.units import show_time
from mesh import outbox, pairing, peers
from mesh.peers import Peer
from mesh.ticket import Ticket
from node.api.call import Call, Json, operation
from node.mail import ending, mailbox
from scheduler import tools


@operation("invite", operator=True)
async def invite(call: Call) -> Json:
    accept = bool(call.args.get("accept", bool))
    ticket = await call.run(lambda tx: pairing.invite(tx, call.node.card, accept))
    return {
        "ticket": str(ticket),
        "expiresAt": show_time(call.node.clock.now() + pairing.TICKET_LIFETIME),
        "addresses": [str(address) for address in ticket.addresses],
    }


@operation("join", operator=True)
async def join(call: Call) -> Json:
    ticket = Ticket.parse(call.args.need("ticket", str))
    peer = await call.node.switchboard.join(ticket, bool(call.args.get("accept", bool)))
    return _shown(call, peer)


@operation("peers", tool=tools.AGENTS)
async def list_peers(call: Call) -> list[Json]:
    return [_shown(call, peer) for peer in peers.everyone(call.db)]


@operation("peers.set", operator=True)
async def set_standing(call: Call) -> Json:
    standing = call.args.need("standing", str).strip().lower()
    if standing not in peers.STANDINGS:
        raise BadInput(f"{quoted(standing)} is not a standing. Use accept, hold or refuse.")
    return _shown(call, await call.run(lambda tx: peers.set_standing(tx, _named(call), standing)))


@operation("peers.remove", operator=True)
async def remove(call: Call) -> Json:
    def unpair(tx: Transaction) -> Json:
        peer = _named(call)
        tx.after_commit(lambda: call.node.switchboard.forget(peer))
        return {"name": peer.name, "bounced": ending.unpair(tx, call.node.desk, peer)}

    return await call.run(unpair)


def _named(call: Call) -> Peer:
    return peers.named(call.db, parse_name(call.args.need("name", str), "a node"))


def _shown(call: Call, peer: Peer) -> Json:
    link = call.node.switchboard.link(peer)
    seen = link.link.heard_at if link else peer.last_seen
    return {
        "name": peer.name,
        "key": peer.key.hex(),
        "standing": peer.standing,
        "online": link is not None,
        "lastSeen": None if seen is None else show_time(seen),
        "addresses": [str(address) for address in peer.card.addresses],
        "queued": outbox.backlog(call.db, peer.number)[0],
        "held": mailbox.usage(call.db, (mailbox.HELD, peer.number))[0],
        "error": None if link else peer.error,
    }
