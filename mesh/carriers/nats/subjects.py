"""The subjects that nodes use, and the address in a ticket that means "through NATS". No I/O."""

import hashlib
import re
from typing import NamedTuple

from envelope.endpoint import Endpoint

_KEY = re.compile(r"[0-9a-f]{64}")
_HOST = re.compile(r"[0-9a-f]{16}\.nats")


class Subjects(NamedTuple):
    name: str

    def mail(self, to: bytes, origin: bytes, slot: str, piece: int) -> str:
        """The stream keeps one message on each subject, which is what makes a slot."""
        return f"{self.name}.mail.{to.hex()}.{origin.hex()}.{slot}.{piece}"

    def mail_for(self, to: bytes) -> str:
        return f"{self.name}.mail.{to.hex()}.>"

    @property
    def all_mail(self) -> str:
        return f"{self.name}.mail.>"

    def keepalive(self, to: bytes, origin: bytes | None = None) -> str:
        return f"{self.name}.beat.{to.hex()}.{origin.hex() if origin else '*'}"

    def urgent(self, to: bytes, origin: bytes | None = None) -> str:
        return f"{self.name}.urgent.{to.hex()}.{origin.hex() if origin else '*'}"

    @property
    def directory(self) -> str:
        return f"{self.name}.roll"

    def copy(self, key: bytes) -> str:
        return f"{self.name}.copy.{key.hex()}"

    def call(self, address: Endpoint) -> str:
        return f"{self.name}.call.{address.host.removesuffix('.nats')}"

    def tunnel(self, tunnel: bytes, end: str) -> str:
        return f"{self.name}.tunnel.{tunnel.hex()}.{end}"

    @property
    def replies(self) -> str:
        return f"{self.name}.reply"

    def is_reply(self, subject: str) -> bool:
        """Anyone can name a subject to answer on, and would have us publish with our rights."""
        pattern = re.escape(self.replies) + r"(\.\w{1,64}){1,3}"
        return bool(re.fullmatch(pattern, subject, re.ASCII))


def key_in(word: str) -> bytes | None:
    return bytes.fromhex(word) if _KEY.fullmatch(word) else None


def origin_of(subject: str) -> bytes | None:
    """Whom a piece of mail or a keepalive claims to be from."""
    words = subject.split(".")
    return key_in(words[3]) if len(words) > 3 else None


def address_of(link_key: bytes) -> Endpoint:
    """For tickets only. On a card it would make peers dial it, and keep links through NATS."""
    return Endpoint(f"{hashlib.sha256(link_key).hexdigest()[:16]}.nats", 1)


def is_through_nats(address: Endpoint) -> bool:
    return address.port == 1 and bool(_HOST.fullmatch(address.host))
