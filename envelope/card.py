"""A node's card: its name, keys, addresses and features, signed with its identity key."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from nacl.exceptions import BadSignatureError
from nacl.signing import VerifyKey

from envelope.address import parse_name
from envelope.endpoint import Endpoint
from envelope.keys import Keys
from meshpost.errors import BadInput, Malformed
from meshpost.protocol.codec import Fields, decode, encode
from meshpost.protocol.features import FIRST_RELEASE

CARD = "card"  # Its kind of statement.

# With these three, the largest card still fits in an introduction, which is a statement too.
MAX_ADDRESSES = 8
MAX_FEATURES = 64
MAX_FEATURE_NAME = 20  # Bytes.
MAX_STATEMENT = 4096


class Card(NamedTuple):
    name: str
    key: bytes
    link_key: bytes
    seal_key: bytes
    addresses: tuple[Endpoint, ...]
    issued: float  # Of two cards with one key, the later counts.
    signed: bytes
    features: frozenset[str]

    @classmethod
    def issue(
        cls,
        keys: Keys,
        name: str,
        addresses: Sequence[Endpoint],
        issued: float,
        features: Iterable[str] = FIRST_RELEASE,
    ) -> "Card":
        listed = sorted(features)
        if any(len(each.encode()) > MAX_FEATURE_NAME for each in listed):
            raise ValueError(f"a feature's name is at most {MAX_FEATURE_NAME} bytes long")
        fields = {
            "name": name,
            "linkKey": bytes(keys.link.public_key),
            "sealKey": bytes(keys.seal.public_key),
            "addresses": [str(address) for address in addresses[:MAX_ADDRESSES]],
            "issued": issued,
            "features": listed,
        }
        return cls.verify(sign(keys, CARD, fields))

    @classmethod
    def verify(cls, signed: bytes) -> "Card":
        key, fields = verify(CARD, signed)
        try:
            name = parse_name(fields.need("name", str), "a node")
            addresses = tuple(map(Endpoint.exactly, fields.each("addresses", str, MAX_ADDRESSES)))
        except BadInput as error:
            raise Malformed(f"A bad card: {error}") from None
        link_key, seal_key = fields.key("linkKey"), fields.key("sealKey")
        features = frozenset(fields.each("features", str, MAX_FEATURES)) or FIRST_RELEASE
        return cls(
            name, key, link_key, seal_key, addresses, fields.need("issued", float), signed, features
        )


def sign(keys: Keys, kind: str, fields: Mapping[str, Any]) -> bytes:
    """The signer's key, its signature, then the statement. `kind` is signed with the rest."""
    return keys.public + bytes(keys.identity.sign(encode({"type": kind, **fields})))


def verify(kind: str | None, signed: bytes) -> tuple[bytes, Fields]:
    """Who signed a statement of this kind (with None, of any), and what it says."""
    what = kind or "statement"
    if len(signed) > MAX_STATEMENT:
        raise Malformed(f"A {what} may be at most {MAX_STATEMENT} bytes long.")
    key = signed[:32]
    try:
        fields = decode(VerifyKey(key).verify(signed[32:]))
    except (BadSignatureError, ValueError):
        raise Malformed(f"A {what} has a bad signature.") from None
    if kind and fields.get("type", str) != kind:
        raise Malformed(f"Expected a {kind}.")
    return key, fields
