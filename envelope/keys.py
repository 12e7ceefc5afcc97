"""A node's three key pairs, all derived from its one secret seed."""

import hashlib

from nacl.public import PrivateKey
from nacl.signing import SigningKey

SEED_SIZE = 32


class Keys:
    """Each use has a key of its own, so that no protocol can be played against another."""

    def __init__(self, seed: bytes) -> None:
        if len(seed) != SEED_SIZE:
            raise ValueError(f"a seed is {SEED_SIZE} bytes long")
        self.identity = SigningKey(_derive(seed, b"identity"))
        self.link = PrivateKey(_derive(seed, b"link"))
        self.seal = PrivateKey(_derive(seed, b"seal"))
        self.public = bytes(self.identity.verify_key)


def _derive(seed: bytes, use: bytes) -> bytes:
    return hashlib.blake2b(use, key=seed, person=b"meshpost", digest_size=32).digest()
