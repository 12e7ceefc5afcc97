"""Sealing: only the origin could have written an envelope, and only its destination can read it."""

from collections.abc import Mapping
from typing import Any

from nacl.exceptions import CryptoError
from nacl.public import Box, PublicKey

from envelope.card import Card
from envelope.keys import Keys
from meshpost.errors import Malformed
from meshpost.protocol.codec import Fields, decode, encode


class Seal:
    """Seals envelopes for one peer, and opens those from it."""

    def __init__(self, keys: Keys, peer: Card) -> None:
        try:
            self._box = Box(keys.seal, PublicKey(peer.seal_key))
        except CryptoError:
            raise Malformed("A card has an unusable sealing key.") from None
        self._own_key, self._peer_key = keys.public, peer.key

    def close(self, contents: Mapping[str, Any]) -> bytes:
        inside = encode({**contents, "from": self._own_key, "to": self._peer_key})
        return bytes(self._box.encrypt(inside))

    def open(self, sealed: bytes) -> Fields:
        try:
            contents = decode(self._box.decrypt(sealed))
        except CryptoError:
            raise Malformed("An envelope was not sealed by its claimed origin.") from None
        # A Box reads the same in both directions: without this check, our own envelope
        # could be handed back to us as the peer's.
        if (contents.key("from"), contents.key("to")) != (self._peer_key, self._own_key):
            raise Malformed("An envelope names another origin or destination than its seal.")
        return contents
