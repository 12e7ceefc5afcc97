"""Sealing: only the origin could have written an envelope, and only its destination can read it."""

import secrets
from collections.abc import Mapping
from typing import Any

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from nacl.exceptions import CryptoError
from nacl.public import Box, PublicKey

from envelope.card import Card
from envelope.keys import Keys
from meshpost.errors import Malformed
from meshpost.protocol.codec import Fields, decode, encode

# The field `bulk` is encrypted outside the box, with a far faster cipher, under a key that is in
# the box and is used once. Then this comes first, where a box has its random nonce.
_WITH_BULK = b"meshpost bulk 1\0"
_BOX_AT = len(_WITH_BULK) + 2
_NONCE = bytes(12)


class Seal:
    """Seals envelopes for one peer, and opens those from it."""

    def __init__(self, keys: Keys, peer: Card) -> None:
        try:
            self._box = Box(keys.seal, PublicKey(peer.seal_key))
        except CryptoError:
            raise Malformed("A card has an unusable sealing key.") from None
        self._own_key, self._peer_key = keys.public, peer.key

    def close(self, contents: Mapping[str, Any]) -> bytes:
        inside = {**contents, "from": self._own_key, "to": self._peer_key}
        if (bulk := inside.pop("bulk", None)) is None:
            return bytes(self._box.encrypt(encode(inside)))
        key = secrets.token_bytes(32)
        box = self._box.encrypt(encode({**inside, "bulkKey": key}))
        size = len(box).to_bytes(2, "big")
        return b"".join([_WITH_BULK, size, box, AESGCM(key).encrypt(_NONCE, bulk, None)])

    def open(self, sealed: bytes) -> Fields:
        if not sealed.startswith(_WITH_BULK):
            return self._open_box(sealed)
        end = _BOX_AT + int.from_bytes(sealed[len(_WITH_BULK) : _BOX_AT], "big")
        contents = self._open_box(sealed[_BOX_AT:end])
        try:
            cipher = AESGCM(contents.key("bulkKey"))
            contents.raw["bulk"] = cipher.decrypt(_NONCE, memoryview(sealed)[end:], None)
        except InvalidTag:
            raise Malformed("An envelope was altered after it was sealed.") from None
        return contents

    def _open_box(self, sealed: bytes) -> Fields:
        try:
            contents = decode(self._box.decrypt(sealed))
        except CryptoError:
            raise Malformed("An envelope was not sealed by its claimed origin.") from None
        # A Box reads the same in both directions: without this check, our own envelope
        # could be handed back to us as the peer's.
        if (contents.key("from"), contents.key("to")) != (self._peer_key, self._own_key):
            raise Malformed("An envelope names another origin or destination than its seal.")
        return contents
