"""Operations on peers."""

from itertools import combinations
from typing import Annotated, TypedDict

from envelope.address import parse_name
from envelope.card import MAX_ADDRESSES, Card
from envelope.keys import Keys
from envelope.ports import Transaction
from envelope.status import PEER_STATUS
from mesh.carriers.nats.carrier import NAME as NATS
from mesh.carriers.nats.connector import NatsConnector
from mesh.carriers.nats.subjects import address_of, is_through_nats
from mesh.delivery import introductions, outbox
from mesh.link.dialling import Unreachable
from mesh.peers import pairing, peers, ssh_routes
from mesh.peers.peers import Peer
from mesh.peers.ticket import Ticket
from mesh.router import Router
from meshpost.errors import BadInput, MeshpostError, Refused
from meshpost.text import counted, quoted
from meshpost.units import show_time
from node.api.arguments import Arguments, AtMost, ByName
from node.api.call import Call, operation
from node.mail import ending, mailbox, revoking
from node.mail.context import MailContext
from scheduler.config import tools

MAX_RUNNING, MAX_INTRODUCED = 1_000, 100
DIRECT = "direct"
SETTLE = 3  # Seconds that a join through NATS waits for the peer to show as online.


class PeerRecord(TypedDict):
    """With `admin` its operator may operate this node, and with `administered` ours may it."""

    name: str
    key: str
    standing: str
    online: bool
    route: str | None
    skew: float | None
    lastSeen: str | None
    addresses: list[str]
    ssh: str | None
    features: list[str]
    introducedBy: str | None
    introduced: str
    admin: bool
    administered: bool
    queued: int
    held: int
    error: str | None


class Invite(Arguments):
    accept: bool = False
    introduce: bool = False


class Invitation(TypedDict):
    ticket: str
    expiresAt: str
    addresses: list[str]


@operation("invite", operator=True)
async def invite(call: Call, args: Invite, card: Card, broker: NatsConnector | None) -> Invitation:
    """Makes a ticket, with which another node can pair with this one."""
    accept, introduce = args.accept, args.introduce
    if broker:  # Last, since a link is preferred.
        addresses = (*card.addresses[: MAX_ADDRESSES - 1], address_of(card.link_key))
        card = card._replace(addresses=addresses)
    ticket = await call.run(lambda tx: pairing.invite(tx, card, accept, introduce))
    return {
        "ticket": str(ticket),
        "expiresAt": show_time(call.clock.now() + pairing.TICKET_LIFETIME),
        "addresses": [NATS if is_through_nats(each) else str(each) for each in ticket.addresses],
    }


class Join(Arguments):
    ticket: str
    accept: bool = False
    introduced: str | None = None


@operation("join", operator=True)
async def join(call: Call, args: Join, router: Router, broker: NatsConnector | None) -> PeerRecord:
    """Pairs with the node that made the ticket."""
    ticket, accept, introduced = Ticket.parse(args.ticket), args.accept, _standing(args.introduced)
    await call.log_if_admin()
    if not (ticket.addresses and all(map(is_through_nats, ticket.addresses))):
        return _shown(call, router, await router.join(ticket, accept, introduced))
    if broker is None:
        raise Refused(
            f"{ticket.name} has no open port, and can be reached only through NATS. Set "
            "`node.nats` in this node.yaml as it is there, restart the node, and join again."
        )
    return _shown(call, router, await _join_through_nats(call, router, ticket, accept, introduced))


@operation("peers", tool=tools.AGENTS)
async def list_peers(call: Call, router: Router) -> list[PeerRecord]:
    """The paired nodes."""
    return [_shown(call, router, peer) for peer in peers.everyone(call.db)]


class SetStanding(ByName):
    standing: str | None = None
    introduced: str | None = None
    admin: bool | None = None


@operation("peers.set", operator=True)
async def set_standing(call: Call, args: SetStanding, router: Router, keys: Keys) -> PeerRecord:
    """Sets a peer's standing, that of the nodes which it introduces from now on, and whether it
    is an admin. A refused peer is no admin.
    """
    standing, introduced = _standing(args.standing), _standing(args.introduced)
    admin = args.admin
    if not (standing or introduced) and admin is None:
        raise BadInput("Give a standing: accept, hold or refuse.")

    def work(tx: Transaction) -> Peer:
        peer = _named(call, args)
        if standing == peers.REFUSE:
            _warn_of_unread(call, peer)
        peer = peers.set_standing(tx, peer, standing) if standing else peer
        if admin and peer.standing == peers.REFUSE:
            raise Refused(f"{peer.name} is refused. Give it the standing accept or hold too.")
        if admin is not None or (peer.admin and standing == peers.REFUSE):
            if not admin:
                _warn_if_admin(call, peer)
            peer = introductions.grant(tx, keys, peer, bool(admin))
        return peers.set_introduces(tx, peer, introduced) if introduced else peer

    return _shown(call, router, await call.run(work))


class Introduce(Arguments):
    names: Annotated[list[str], AtMost(MAX_INTRODUCED)]


class Introduced(TypedDict):
    names: list[str]


@operation("peers.introduce", operator=True)
async def introduce(call: Call, args: Introduce, keys: Keys) -> Introduced:
    """Introduces up to 100 peers to each other. Each gives the others the standing that it has
    chosen for this node's introductions. None becomes an admin by it.
    """
    names = list(dict.fromkeys(parse_name(each, "a node") for each in args.names))
    if len(names) < 2:
        raise BadInput("Name at least two different peers to introduce to each other.")

    def work(tx: Transaction) -> None:
        some = [peers.named(tx.db, name) for name in names]
        if refused := [each.name for each in some if each.standing == peers.REFUSE]:
            raise Refused(f"{refused[0]} is refused here, so it is not introduced.")
        for one, other in combinations(some, 2):
            introductions.introduce_pair(tx, keys, one, other)
        for name in names:
            tx.log("peer.introduced", subject=name)

    await call.run(work)
    return {"names": names}


class Unpaired(TypedDict):
    name: str
    bounced: int


class Running(TypedDict):
    agent: str
    id: str
    kind: str


class Revoked(Unpaired):
    told: int
    held: int
    running: list[Running]


@operation("peers.remove", operator=True)
async def remove(call: Call, args: ByName, mail: MailContext) -> Unpaired:
    """Unpairs a peer, and bounces the mail that waits for it."""

    def work(tx: Transaction) -> Unpaired:
        _warn_of_unread(call, peer := _named(call, args))
        _warn_if_admin(call, peer)
        return {"name": peer.name, "bounced": ending.unpair(tx, mail, peer)}

    return await call.run(work)


@operation("peers.revoke", operator=True)
async def revoke(call: Call, args: ByName, mail: MailContext, keys: Keys) -> Revoked:
    """Unpairs a peer, and tells the nodes that it was introduced to, and those that this one
    administers. Its unread mail goes back to `held`, and `running` lists up to 1,000 of its
    messages that agents are working on. It works on one that was removed earlier, too.
    """

    def work(tx: Transaction) -> Revoked:
        name = parse_name(args.name, "a node")
        gone = None if peers.by_name(tx.db, name) else peers.last_removed(tx.db, name)
        peer = gone or _named(call, args)
        _warn_if_admin(call, peer)
        bounced = 0 if gone else ending.unpair(tx, mail, peer)
        told = introductions.revoke(tx, keys, peer, peers.administered(tx.db))
        held, running = revoking.recall(tx, mail, peer)
        return {
            "name": peer.name,
            "bounced": bounced,
            "told": told,
            "held": held,
            "running": [
                {"agent": each.agent, "id": each.id, "kind": each.kind}
                for each in running[:MAX_RUNNING]
            ],
        }

    return await call.run(work)


async def _join_through_nats(
    call: Call, router: Router, ticket: Ticket, accept: bool, introduced: str | None
) -> Peer:
    try:
        peer = await router.join(ticket, accept, introduced)
    except MeshpostError as error:
        if not isinstance(error.__context__, Unreachable):
            raise
        why = str(error.__context__).removeprefix(f"{ticket.addresses[0]}: ")
        raise MeshpostError(
            f"Cannot reach {ticket.name} through NATS ({why}). Check `meshpost status` on both "
            "machines, and that they have the same cluster, account and `node.nats.name`."
        ) from None

    def has_settled(tx: Transaction) -> bool | None:
        route = router.route(peer)
        return True if route and route.via and route.is_online else None

    with call.clock.timeout_after(SETTLE):
        await call.store.until([PEER_STATUS], has_settled)
    return peer


def _warn_of_unread(call: Call, peer: Peer) -> None:
    if unread := len(mailbox.unread_from(call.db, peer.number)):
        call.warnings.append(
            f"Agents here still get {counted(unread, 'unread message')} from {peer.name}. "
            f"`meshpost peers revoke {peer.name}` takes such mail back to held."
        )


def _warn_if_admin(call: Call, peer: Peer) -> None:
    if peer.admin:
        call.warnings.append(
            f"What {peer.name} started or changed as an admin stays; `meshpost events` shows it. "
            "It may have this node's console's link, which `meshpost console --stop` ends."
        )


def _named(call: Call, args: ByName) -> Peer:
    return peers.named(call.db, parse_name(args.name, "a node"))


def _standing(typed: str | None) -> str | None:
    if typed is not None and typed.strip().lower() not in peers.STANDINGS:
        raise BadInput(f"{quoted(typed)} is not a standing. Use accept, hold or refuse.")
    return typed and typed.strip().lower()


def _shown(call: Call, router: Router, peer: Peer) -> PeerRecord:
    route, card = router.route(peer), peer.card
    online = route is not None and route.is_online
    seen = (route and route.heard_at) or peer.last_seen
    introducer = peers.by_number(call.db, peer.introducer or peers.SELF)
    return {
        "name": peer.name,
        "key": peer.key.hex(),
        "standing": peer.standing,
        "online": online,
        "route": (route.via or (ssh_routes.SSH if route.over_ssh else DIRECT)) if route else None,
        "skew": round(route.skew, 3) + 0.0 if route and online else None,
        "lastSeen": None if seen is None else show_time(seen),
        "addresses": [str(address) for address in card.addresses],
        "ssh": ssh.host if (ssh := ssh_routes.of(call.db, peer.number)) else None,
        "features": sorted(card.features),
        "introducedBy": introducer.name if introducer else None,
        "introduced": peer.introduces,
        "admin": bool(peer.admin),
        "administered": bool(peer.administered),
        "queued": outbox.backlog(call.db, peer.number)[0],
        "held": mailbox.usage(call.db, (mailbox.HELD, peer.number))[0],
        "error": router.error(peer),
    }
