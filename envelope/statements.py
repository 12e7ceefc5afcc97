"""Signed statements about a node: its card, an introduction of it, a revocation, or a grant."""

from typing import NamedTuple

from envelope.card import CARD, Card, sign, verify
from envelope.keys import Keys


class Introduction(NamedTuple):
    to: bytes  # The key of the one node for which it counts.
    issued: float  # Of one signer's statements about one key, the latest counts.
    card: Card


class Revocation(NamedTuple):
    to: bytes
    issued: float
    key: bytes


class Grant(NamedTuple):
    """News of whether `to` is an admin of the signer. The right itself is in the signer's table."""

    to: bytes
    issued: float
    is_admin: bool


Statement = Card | Introduction | Revocation | Grant


def sign_statement(keys: Keys, statement: Introduction | Revocation | Grant) -> bytes:
    """A card is signed when it is issued."""
    heading = {"to": statement.to, "issued": statement.issued}
    if isinstance(statement, Introduction):
        return sign(keys, "introduction", heading | {"card": statement.card.signed})
    if isinstance(statement, Grant):
        return sign(keys, "grant", heading | {"admin": statement.is_admin})
    return sign(keys, "revocation", heading | {"key": statement.key})


def read_statement(signed: bytes) -> tuple[bytes, Statement | None]:
    """The key that signed it, and what it says: None for a kind that this release does not know."""
    signer, wire = verify(None, signed)
    match wire.get("type", str):
        case "introduction":
            card = Card.verify(wire.need("card", bytes))
            return signer, Introduction(wire.key("to"), wire.need("issued", float), card)
        case "revocation":
            return signer, Revocation(wire.key("to"), wire.need("issued", float), wire.key("key"))
        case "grant":
            is_admin = bool(wire.get("admin", bool))
            return signer, Grant(wire.key("to"), wire.need("issued", float), is_admin)
        case kind:
            return signer, Card.verify(signed) if kind == CARD else None
