"""Operations for `meshpost pair`, which carries two nodes' cards to each other through ssh."""

from typing import TypedDict

from envelope.card import Card
from envelope.keys import Keys
from envelope.ports import Transaction
from envelope.sealing import Seal
from mesh.peers import pairing, peers, ssh_routes
from mesh.peers.peers import Peer
from mesh.peers.ssh_routes import SshRoute
from mesh.router import Router
from meshpost.errors import Refused
from meshpost.protocol.codec import Fields
from node.api.arguments import Arguments, Json
from node.api.call import Call, operation

MAX_WORDS = 256  # Of the command that stands for ssh.


class SignedCard(TypedDict):
    card: bytes


class CardOwner(TypedDict):
    name: str


class ByCard(Arguments):
    card: bytes


class Add(ByCard):
    accept: bool = False
    ssh: Json | None = None


@operation("pair.card", operator=True, local=True)
async def own_card(call: Call, card: Card) -> SignedCard:
    """This node's signed card."""
    return {"card": card.signed}


@operation("pair.check", operator=True, local=True)
async def check(call: Call, args: ByCard, own: Card, keys: Keys) -> CardOwner:
    """Fails if `pair.add` would, as for a name that is taken. It changes nothing."""
    return {"name": _checked(call, args, own, keys).name}


@operation("pair.add", operator=True, local=True)
async def add(call: Call, args: Add, own: Card, keys: Keys, router: Router) -> CardOwner:
    """Pairs with the node of that card. With `ssh: {host, command, remote, folder, path,
    agent_socket}`, this node runs that command to reach it where its addresses fail.
    """
    card, accept = _checked(call, args, own, keys), args.accept
    route = None if args.ssh is None else _route(Fields(args.ssh))

    def work(tx: Transaction) -> Peer:
        peer = pairing.pair(tx, own, card, accept)
        if route:
            ssh_routes.keep(tx, peer.number, route)
            tx.log("peer.ssh", subject=peer.name, host=route.host)
        return peer

    peer = await call.run(work)
    if route:
        await router.dial_now(peer)
    return {"name": peer.name}


def _checked(call: Call, args: ByCard, own: Card, keys: Keys) -> Card:
    card = Card.verify(args.card)
    if card.key == own.key:
        raise Refused("That is this very node, or a copy of its home. Name another machine.")
    Seal(keys, card)  # Raises for a key that nothing can be sealed to.
    if not peers.by_key(call.db, card.key):
        pairing.check_name(call.db, own, card.name, card.link_key)
    return card


def _route(given: Fields) -> SshRoute:
    return SshRoute(
        given.need("host", str),
        given.each("command", str, MAX_WORDS),
        given.get("remote", str),
        given.get("folder", str) or "/",
        given.get("path", str),
        given.get("agent_socket", str),
    )
