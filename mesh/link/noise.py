"""Noise_XX_25519_ChaChaPoly_SHA256 with empty handshake payloads. No I/O.

The names follow section 5 of the Noise specification (revision 34).
"""

import hashlib
import hmac

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import ChaCha20Poly1305
from nacl.bindings import crypto_scalarmult
from nacl.exceptions import CryptoError
from nacl.public import PrivateKey

from meshpost.errors import Malformed

PROTOCOL = b"Noise_XX_25519_ChaChaPoly_SHA256"
PROLOGUE = b"meshpost"
KEY_SIZE, TAG_SIZE = 32, 16
MAX_RECORD = 65_535
MAX_PLAINTEXT = MAX_RECORD - TAG_SIZE

# The three messages of XX: the tokens of each, and its size with an empty payload.
_PATTERN = (("e",), ("e", "ee", "s", "es"), ("s", "se"))
_SIZES = (32, 96, 64)


class Cipher:
    """One direction's key, and the count of the records that it has been used for."""

    def __init__(self, key: bytes) -> None:
        self._cipher = ChaCha20Poly1305(key)  # Three times as fast as PyNaCl's.
        self._count = 0

    def encrypt(self, plaintext: bytes | memoryview, associated: bytes = b"") -> bytes:
        return self._cipher.encrypt(self._next_nonce(), plaintext, associated)

    def decrypt(self, record: bytes | memoryview, associated: bytes = b"") -> bytes:
        if len(record) < TAG_SIZE:
            raise Malformed("An encrypted record is too short.")
        try:
            return self._cipher.decrypt(self._next_nonce(), record, associated)
        except InvalidTag:
            raise Malformed("An encrypted record was damaged or forged.") from None

    def _next_nonce(self) -> bytes:
        # `to_bytes` raises where the count would wrap, so no nonce is ever used twice.
        nonce = b"\0\0\0\0" + self._count.to_bytes(8, "little")
        self._count += 1
        return nonce


class Handshake:
    """One side of a handshake: `write` on its turn and `read` otherwise, then `split`."""

    def __init__(self, key: PrivateKey, initiator: bool) -> None:
        self._initiator = initiator
        self._own = {"s": key, "e": PrivateKey.generate()}
        self._remote: dict[str, bytes] = {}
        self._step = 0
        self._cipher: Cipher | None = None
        # The name is exactly as long as a hash, so it is neither padded nor hashed.
        self._hash = self._chaining_key = PROTOCOL
        self._mix_hash(PROLOGUE)

    @property
    def done(self) -> bool:
        return self._step == len(_PATTERN)

    @property
    def our_turn(self) -> bool:
        return (self._step % 2 == 0) == self._initiator

    @property
    def remote_key(self) -> bytes:
        """The other side's static key. It is proven only once the handshake is done."""
        return self._remote["s"]

    def check_size(self, size: int) -> None:
        """Refuse the next message by its length alone."""
        if size != _SIZES[self._step]:
            raise Malformed("The other side does not speak meshpost's handshake.")

    def write(self) -> bytes:
        message = b""
        for token in _PATTERN[self._step]:
            if token == "e":
                public = bytes(self._own["e"].public_key)
                self._mix_hash(public)
                message += public
            elif token == "s":
                message += self._encrypt_and_hash(bytes(self._own["s"].public_key))
            else:
                self._mix_key(token)
        self._step += 1
        return message + self._encrypt_and_hash(b"")

    def read(self, message: bytes) -> None:
        self.check_size(len(message))
        for token in _PATTERN[self._step]:
            if token == "e":
                self._remote["e"], message = message[:KEY_SIZE], message[KEY_SIZE:]
                self._mix_hash(self._remote["e"])
            elif token == "s":
                self._remote["s"] = self._decrypt_and_hash(message[: KEY_SIZE + TAG_SIZE])
                message = message[KEY_SIZE + TAG_SIZE :]
            else:
                self._mix_key(token)
        self._decrypt_and_hash(message)
        self._step += 1

    def split(self) -> tuple[Cipher, Cipher]:
        """The ciphers for what this side sends, and for what it receives."""
        assert self.done
        first, second = map(Cipher, _hkdf(self._chaining_key, b""))
        return (first, second) if self._initiator else (second, first)

    def _mix_hash(self, data: bytes) -> None:
        self._hash = hashlib.sha256(self._hash + data).digest()

    def _mix_key(self, token: str) -> None:
        # A token names the initiator's key first.
        own, remote = (token[0], token[1]) if self._initiator else (token[1], token[0])
        try:
            shared = crypto_scalarmult(bytes(self._own[own]), self._remote[remote])
        except CryptoError:
            raise Malformed("The other side's handshake has an unusable key.") from None
        self._chaining_key, key = _hkdf(self._chaining_key, shared)
        self._cipher = Cipher(key)

    def _encrypt_and_hash(self, plaintext: bytes) -> bytes:
        sent = self._cipher.encrypt(plaintext, self._hash) if self._cipher else plaintext
        self._mix_hash(sent)
        return sent

    def _decrypt_and_hash(self, received: bytes) -> bytes:
        plaintext = self._cipher.decrypt(received, self._hash) if self._cipher else received
        self._mix_hash(received)
        return plaintext


def _hkdf(chaining_key: bytes, material: bytes) -> tuple[bytes, bytes]:
    key = hmac.digest(chaining_key, material, "sha256")
    first = hmac.digest(key, b"\x01", "sha256")
    return first, hmac.digest(key, first + b"\x02", "sha256")
